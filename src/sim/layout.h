#pragma once

// Strides decide whether `reshape` and `contiguous` copy, so tensors carry PyTorch's.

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
    stride = checked_mul(stride, shape[dim]);
  }
  return layout;
}

bool is_contiguous(const Layout& layout);

// Contiguous in some order of its dimensions.
bool is_dense(const Layout& layout);

// A pointwise result: the broadcast shape, dense in the order of the operands, `a` first.
Layout pointwise_layout(const Layout& a, const Layout& b);

// The layout of `view(shape)`; nothing where the elements would have to move.
std::optional<Layout> viewed_layout(const Layout& layout, const Shape& shape);

// Stride 0 along each dimension that is new or grows from 1.
Layout expanded_layout(const Layout& layout, const Shape& shape);

}  // namespace dryfit::sim
