#pragma once

// Arguments as rules want them. Each function throws an Error for a value that PyTorch would
// refuse.

#include "sim/ops/value.h"

namespace dryfit::sim {

// A list of integers, or one. None is beyond what a tensor's size can be, either way.
Shape integers_from(const Value& value);
// Likewise, and none is negative.
Shape shape_from(const Value& value);

// Counted from the front.
inline int dim_from(const Value& value, int rank) { return wrapped_dim(value.integer(), rank); }
inline int dim_from(const Value& value, int rank, int usual) {
  return wrapped_dim(value.integer_or(usual), rank);
}
// A list of distinct dimensions, or one. That of a scalar is left out.
Shape dims_from(const Value& value, int rank);

// An integer whose sum with a size cannot overflow.
std::int64_t bounded(std::int64_t number);

// Throws unless `index`, which may count from the end, is one of `size`.
void check_index(std::int64_t index, std::int64_t size);
// How many of `size` elements a slice takes.
std::int64_t length_of(const Slice& slice, std::int64_t size);

inline bool flag_from(const Value& value, bool usual = false) {
  return value.is_none() ? usual : value.integer() != 0;
}
inline DType dtype_from(const Value& value, DType usual) {
  return value.is_none() ? usual : value.dtype();
}

// Throws unless a tensor of `shape` can be expanded to `wanted`.
void check_expands(const Shape& shape, const Shape& wanted);
// `shape` in the memory format that `value` names. Nothing for None or "preserve_format".
std::optional<Layout> layout_from(const Value& value, const Shape& shape);

// A tensor, which is absent for a number.
Tensor values_from(const Value& value);
Tensors tensors_from(const Value& value);
List list_of(Tensors tensors);

}  // namespace dryfit::sim
