#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>

#include "core/checked.h"

namespace dryfit {

// The sizes, or the strides, of a tensor. Negative indices count from the end.
class Shape {
 public:
  static constexpr int kMaxRank = 8;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> dims) {
    for (const std::int64_t dim : dims) push_back(dim);
  }

  int rank() const { return rank_; }
  std::int64_t operator[](int dim) const { return dims_[index(dim)]; }
  std::int64_t& operator[](int dim) { return dims_[index(dim)]; }
  const std::int64_t* begin() const { return dims_.data(); }
  const std::int64_t* end() const { return dims_.data() + rank_; }
  bool operator==(const Shape& other) const = default;

  std::int64_t numel() const {
    std::int64_t count = 1;
    for (const std::int64_t dim : *this) count = checked_mul(count, dim);
    return count;
  }

  void push_back(std::int64_t size) {
    if (rank_ == kMaxRank) throw_too_many_dimensions();
    dims_[rank_++] = size;
  }

  // A copy with one dimension changed.
  Shape with(int dim, std::int64_t size) const {
    Shape changed = *this;
    changed[dim] = size;
    return changed;
  }

  // A copy with a new dimension, which is then dimension `dim`.
  Shape inserted(int dim, std::int64_t size) const {
    Shape longer = *this;
    longer.push_back(size);
    std::int64_t* dims = longer.dims_.data();
    std::rotate(dims + longer.index(dim), dims + rank_, dims + longer.rank_);
    return longer;
  }

  Shape without(int dim) const {
    Shape shorter;
    for (int kept = 0; kept < rank_; ++kept) {
      if (kept != index(dim)) shorter.push_back(dims_[kept]);
    }
    return shorter;
  }

 private:
  [[noreturn]] static void throw_too_many_dimensions();
  int index(int dim) const { return dim < 0 ? dim + rank_ : dim; }

  std::array<std::int64_t, kMaxRank> dims_{};
  int rank_ = 0;
};

}  // namespace dryfit
