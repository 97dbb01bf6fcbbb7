#include "sim/layout.h"

#include <numeric>

namespace dryfit::sim {
namespace {

// Whether `dim` must lie outside `other` in memory. Broadcast dimensions have no opinion.
std::optional<bool> lies_outside(const Layout& operand, int dim, int other) {
  const std::int64_t mine = operand.strides[dim];
  const std::int64_t theirs = operand.strides[other];
  if (mine == 0 || theirs == 0) return std::nullopt;
  if (mine != theirs) return mine > theirs;
  if (operand.shape[dim] > operand.shape[other]) return true;
  return std::nullopt;
}

Shape broadcast(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.rank() >= b.rank();
  Shape shape = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  for (int dim = -shorter.rank(); dim < 0; ++dim) shape[dim] = std::max(shape[dim], shorter[dim]);
  return shape;
}

}  // namespace

bool is_contiguous(const Layout& layout) {
  std::int64_t expected = 1;
  for (int dim = layout.shape.rank() - 1; dim >= 0; --dim) {
    if (layout.shape[dim] == 1) continue;
    if (layout.strides[dim] != expected) return false;
    expected *= layout.shape[dim];
  }
  return true;
}

bool is_dense(const Layout& layout) {
  // No view here overlaps other than by stride 0, so it is dense if it spans just its elements.
  std::int64_t span = 1;
  for (int dim = 0; dim < layout.shape.rank(); ++dim) {
    if (layout.shape[dim] > 1 && layout.strides[dim] == 0) return false;
    span += (layout.shape[dim] - 1) * layout.strides[dim];
  }
  return span == layout.shape.numel();
}

Layout pointwise_layout(const Layout& a, const Layout& b) {
  const Shape shape = broadcast(a.shape, b.shape);
  if (is_contiguous(a) && is_contiguous(b)) return contiguous_layout(shape);

  const Layout first = expanded_layout(a, shape);
  const Layout second = expanded_layout(b, shape);
  std::array<int, Shape::kMaxRank> order{};  // innermost first
  std::iota(order.rend() - shape.rank(), order.rend(), 0);
  for (int next = 1; next < shape.rank(); ++next) {
    for (int moving = next, earlier = next - 1; earlier >= 0; --earlier) {
      std::optional<bool> swap = lies_outside(first, order[earlier], order[moving]);
      if (!swap) swap = lies_outside(second, order[earlier], order[moving]);
      if (!swap) continue;
      if (!*swap) break;
      std::swap(order[earlier], order[moving]);
      moving = earlier;
    }
  }

  Layout layout{shape, shape};
  std::int64_t stride = 1;
  for (int place = 0; place < shape.rank(); ++place) {
    layout.strides[order[place]] = stride;
    stride = checked_mul(stride, shape[order[place]]);
  }
  return layout;
}

std::optional<Layout> viewed_layout(const Layout& layout, const Shape& shape) {
  if (is_contiguous(layout)) return contiguous_layout(shape);

  // Each evenly strided run of old dimensions must be covered exactly by new ones.
  Layout viewed{shape, shape};
  int target = shape.rank() - 1;
  for (int dim = layout.shape.rank() - 1; dim >= 0;) {
    const std::int64_t step = layout.strides[dim];
    std::int64_t run = layout.shape[dim--];
    while (dim >= 0 && (layout.shape[dim] == 1 || layout.strides[dim] == run * step)) {
      run *= layout.shape[dim--];
    }
    std::int64_t covered = 1;
    for (; target >= 0 && (covered < run || shape[target] == 1); --target) {
      viewed.strides[target] = covered * step;
      covered *= shape[target];
    }
    if (covered != run) return std::nullopt;
  }
  return viewed;
}

Layout expanded_layout(const Layout& layout, const Shape& shape) {
  Layout expanded{shape, shape};
  for (int dim = -shape.rank(); dim < 0; ++dim) {
    const bool kept = -dim <= layout.shape.rank() && layout.shape[dim] == shape[dim];
    expanded.strides[dim] = kept ? layout.strides[dim] : 0;
  }
  return expanded;
}

}  // namespace dryfit::sim
