#pragma once

// Strides decide whether `reshape` and `contiguous` copy, so tensors carry PyTorch's.

#include <initializer_list>
#include <optional>

#include "core/shape.h"

namespace dryfit::sim {

struct Layout {
  Shape shape;
  Shape strides;
};

inline Layout contiguous_layout(const Shape& shape) {
  Layout layout{shape, shape};
  std::int64_t stride = 1;
  for (int dim = shape.rank() - 1; dim >= 0; --dim) {
    layout.strides[dim] = stride;
    stride = checked_mul(stride, std::max<std::int64_t>(shape[dim], 1));
  }
  return layout;
}

// `dim` counted from the front. Throws where there is none such; a scalar has 0 and -1.
int wrapped_dim(std::int64_t dim, int rank);

// Throws where the two do not broadcast.
Shape broadcast(const Shape& a, const Shape& b);

bool is_contiguous(const Layout& layout);

// Tensor::suggest_memory_format, for 4 or 5 dimensions: whether the second lies innermost.
bool suggests_channels_last(const Layout& layout);
Layout channels_last_layout(const Shape& shape);
// `shape` in the memory format that `like` suggests.
inline Layout suggested_layout(const Layout& like, const Shape& shape) {
  return suggests_channels_last(like) ? channels_last_layout(shape) : contiguous_layout(shape);
}

// Contiguous in some order of its dimensions.
bool is_dense(const Layout& layout);

// Whether two elements may lie at one address, as after `expand`.
bool may_overlap(const Layout& layout);

// How many elements lie from the first to the last.
std::int64_t span_of(const Layout& layout);

// A pointwise result: the broadcast shape, dense in the order of the operands, the first of which
// has the first say.
Layout pointwise_layout(std::initializer_list<const Layout*> operands);
// Where sizes differ it takes the larger, so an operand may stand in for a part of itself.
Layout pointwise_layout(const Layout& a, const Layout& b);

// The layout of `view(shape)`; nothing where the elements would have to move.
std::optional<Layout> viewed_layout(const Layout& layout, const Shape& shape);

// Stride 0 along each dimension that is new or grows from 1.
Layout expanded_layout(const Layout& layout, const Shape& shape);

}  // namespace dryfit::sim
