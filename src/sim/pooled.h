#pragma once

// Intrusive reference counts and recycled storage, for the tens of thousands of small objects that
// one simulated step makes and drops.

#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dryfit::sim {

// A counted reference to a T, which has an `int references` and a `static void destroy(T*)`.
template <typename T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* object) : object_(object) { ++object_->references; }
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) ++object_->references;
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    other.reset();
    return *this;
  }
  ~Ref() { reset(); }

  void reset() {
    T* object = std::exchange(object_, nullptr);
    if (object != nullptr && --object->references == 0) T::destroy(object);
  }
  explicit operator bool() const { return object_ != nullptr; }
  T* get() const { return object_; }
  T* operator->() const { return object_; }

 private:
  T* object_ = nullptr;
};

// An array of N that can grow, at the price of an allocation. It never shrinks.
template <typename T, int N>
class Slots {
 public:
  T& operator[](int i) { return i < N ? first_[i] : further_[i - N]; }
  const T& operator[](int i) const { return i < N ? first_[i] : further_[i - N]; }
  void make_room(int count) {
    if (count > N && count - N > std::ssize(further_)) further_.resize(count - N);
  }

 private:
  std::array<T, N> first_{};
  std::vector<T> further_;
};

// Objects are constructed once and handed out again as they were left.
template <typename T>
class Pool {
 public:
  T* take() {
    if (spare_.empty()) {
      T* chunk = chunks_.emplace_back(new T[kChunk]).get();
      for (std::size_t i = kChunk; i-- > 0;) spare_.push_back(chunk + i);
    }
    T* object = spare_.back();
    spare_.pop_back();
    return object;
  }
  void give_back(T* object) { spare_.push_back(object); }

  // Those that have not been given back.
  std::vector<T*> taken() const {
    std::vector<T*> found;
    if (spare_.size() == kChunk * chunks_.size()) return found;
    for (const std::unique_ptr<T[]>& chunk : chunks_) {
      for (T& object : std::span(chunk.get(), kChunk)) {
        if (object.references > 0) found.push_back(&object);
      }
    }
    return found;
  }

 private:
  static constexpr std::size_t kChunk = 128;
  std::vector<T*> spare_;
  std::vector<std::unique_ptr<T[]>> chunks_;
};

}  // namespace dryfit::sim
