#pragma once

#include <bitset>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/checked.h"
#include "core/version.h"
#include "trace/trace.h"

namespace dryfit::sim {

class Frame;
class SavedTensorHooks;
class Tensor;
struct Node;

// What PyTorch's choice of kernels and scratch buffers depends on.
struct Platform {
  int capability = 80;
  int multiprocessors = 108;
  Version torch;
};

// The label that new tensors get.
struct Site {
  ModuleId module = 0;
  Category category = Category::Weights;
};

// Sets a variable until the end of the scope, as Python's `with` does.
template <typename T>
class Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), outer_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = std::move(outer_); }

 private:
  T& variable_;
  T outer_;
};

// The storage of a tensor that takes no device memory.
inline constexpr TensorId kNoStorage = std::numeric_limits<TensorId>::max();

// The trace being written, and the state that PyTorch keeps per thread. Operators find it through
// current(). It must outlive every Tensor.
class Simulation {
 public:
  explicit Simulation(const Platform& target) : platform(target), installed_(current_, this) {}
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  static Simulation& current() { return *current_; }

  const Platform platform;
  Trace trace;
  Site site;
  Phase phase = Phase::Loading;
  std::uint16_t step = 0;
  StreamId stream = 0;
  bool grad_enabled = true;
  bool training = true;          // false after model.eval(), which turns dropout off
  bool retains_results = false;  // each until its operator's backward, as a lazy graph may
  // ZeRO-3's own linear function always keeps its input, and its gradients are no views.
  bool replaces_linear = false;
  bool in_backward_thread = false;
  float repeats = 1;      // see Operator::repeats
  bool offloads = false;  // what is saved for backward goes to the host
  Bytes offloaded = 0;    // so far
  Bytes pinned = 0;       // the blocks of the host that this took
  SavedTensorHooks* saved_tensor_hooks = nullptr;
  // What a library has put in the place of F.cross_entropy.
  Tensor (*cross_entropy)(const Tensor& logits, const Tensor& labels) = nullptr;
  std::optional<DType> autocast;
  Frame* frame = nullptr;  // the non-reentrant checkpoint being run or recomputed
  // Set where PyTorch would have raised out of the code that is running: nothing is allocated.
  bool unwinding = false;
  std::bitset<4> cached_workspaces;
  // Called when a parameter with no gradient gets one; `adopted` unless it had to be copied.
  std::function<void(Node& leaf, bool adopted)> on_first_gradient;
  // Called each time that a parameter's gradient has been added to its .grad.
  std::function<void(Node& leaf)> on_gradient;

  // Growing the trace would copy it several times, and room that is never touched costs nothing.
  void reserve(std::size_t tensors) {
    trace.tensors.reserve(tensors);
    trace.events.reserve(8 * tensors);
    trace.operators.reserve(tensors);
    trace.operands.reserve(3 * tensors);
    holders_.reserve(tensors);
  }

  TensorId allocate(const char* op, const Shape& shape, DType dtype) {
    const Bytes bytes = checked_mul(shape.numel(), size_of(dtype));
    if (unwinding || bytes == 0) return kNoStorage;
    if ((live_bytes_ += bytes) > kLargestTotal) throw_too_large();
    const auto id = static_cast<TensorId>(trace.tensors.size());
    trace.tensors.push_back({bytes, shape, op, site.module, dtype, site.category, stream});
    holders_.push_back(1);
    emit(Event::Kind::Alloc, id);
    return id;
  }

  void hold(TensorId id) {
    if (id != kNoStorage) ++holders_[id];
  }

  void release(TensorId id) {
    if (id == kNoStorage || --holders_[id] != 0) return;
    live_bytes_ -= trace.tensors[id].bytes;
    emit(Event::Kind::Free, id);
    if (!copies_.empty()) release_copies(id);
  }

  // Allocates each of these live storages so many times more, in turn. The copies are freed with
  // their original. Beyond a few thousand, several are joined into one.
  void multiply(std::span<const TensorId> originals, std::int64_t times);

  bool is_alive(TensorId id) const { return holders_[id] > 0; }
  bool is_shared(TensorId id) const { return id != kNoStorage && holders_[id] > 1; }

  void empty_cache() { emit(Event::Kind::EmptyCache, 0); }

  ModuleId add_module(std::string name) {
    trace.modules.push_back(std::move(name));
    return static_cast<ModuleId>(trace.modules.size() - 1);
  }

 private:
  void emit(Event::Kind kind, TensorId id) { trace.events.push_back({id, kind, phase, step}); }
  void release_copies(TensorId original);

  static inline thread_local Simulation* current_ = nullptr;
  Scoped<Simulation*> installed_;
  std::vector<int> holders_;
  std::unordered_map<TensorId, std::vector<TensorId>> copies_;
  Bytes live_bytes_ = 0;
};

inline Simulation& state() { return Simulation::current(); }

inline Scoped<Category> labelled(Category category) { return {state().site.category, category}; }
inline Scoped<ModuleId> inside(ModuleId module) { return {state().site.module, module}; }
inline Scoped<StreamId> on_stream(StreamId stream) { return {state().stream, stream}; }
// For a loop of which only a part is simulated.
inline Scoped<float> standing_for(std::int64_t whole, std::int64_t simulated) {
  return {state().repeats,
          state().repeats * static_cast<float>(whole) / static_cast<float>(simulated)};
}
inline Scoped<bool> no_grad() { return {state().grad_enabled, false}; }

}  // namespace dryfit::sim
