#include "sim/layout.h"

#include <fmt/ranges.h>

#include <numeric>

#include "core/error.h"

namespace dryfit::sim {
namespace {

// Whether `dim` must lie outside `other` in memory. Broadcast dimensions have no opinion.
std::optional<bool> lies_outside(const Layout& operand, const Shape& shape, int dim, int other) {
  const auto stride = [&](int along) {
    const int own = along - (shape.rank() - operand.shape.rank());
    return own >= 0 && operand.shape[own] == shape[along] ? operand.strides[own] : 0;
  };
  const std::int64_t mine = stride(dim);
  const std::int64_t theirs = stride(other);
  if (mine == 0 || theirs == 0) return std::nullopt;
  if (mine != theirs) return mine > theirs;
  if (shape[dim] > shape[other]) return true;
  return std::nullopt;
}

Shape larger_of(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.rank() >= b.rank();
  Shape shape = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  for (int dim = -shorter.rank(); dim < 0; ++dim) {
    if (shorter[dim] == 1) continue;
    shape[dim] = shape[dim] == 1 ? shorter[dim] : std::max(shape[dim], shorter[dim]);
  }
  return shape;
}

// TensorIterator's reorder_dimensions.
Layout dense_in_order_of(std::initializer_list<const Layout*> operands, const Shape& shape) {
  std::array<int, Shape::kMaxRank> order{};  // innermost first
  std::iota(order.rend() - shape.rank(), order.rend(), 0);
  for (int next = 1; next < shape.rank(); ++next) {
    for (int moving = next, earlier = next - 1; earlier >= 0; --earlier) {
      std::optional<bool> swap;
      for (const Layout* operand : operands) {
        if (!swap) swap = lies_outside(*operand, shape, order[earlier], order[moving]);
      }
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

}  // namespace

int wrapped_dim(std::int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count)
    throw Error("a tensor of {} dimensions has no dimension {}", rank, dim);
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

Shape broadcast(const Shape& a, const Shape& b) {
  for (int dim = -std::min(a.rank(), b.rank()); dim < 0; ++dim) {
    if (a[dim] != b[dim] && a[dim] != 1 && b[dim] != 1)
      throw Error("the sizes [{}] and [{}] do not broadcast", fmt::join(a, ", "),
                  fmt::join(b, ", "));
  }
  return larger_of(a, b);
}

bool is_contiguous(const Layout& layout) {
  std::uint64_t expected = 1;  // unsigned, which may wrap and needs no check
  for (int dim = layout.shape.rank() - 1; dim >= 0; --dim) {
    if (layout.shape[dim] == 1) continue;
    if (static_cast<std::uint64_t>(layout.strides[dim]) != expected)
      return layout.shape.numel() == 0;
    expected *= static_cast<std::uint64_t>(layout.shape[dim]);
  }
  return true;
}

bool suggests_channels_last(const Layout& layout) {
  const auto& [shape, strides] = layout;
  const int rank = shape.rank();
  if ((rank != 4 && rank != 5) || strides[1] == 0) return false;
  std::int64_t least = 0;
  for (int place = 0; place < rank; ++place) {
    const int dim = place == 0 ? 1 : place == rank - 1 ? 0 : rank - place;
    if (shape[dim] == 0 || strides[dim] < least || (dim == 0 && least == strides[1])) return false;
    least = checked_mul(strides[dim], shape[dim]);
  }
  return true;
}

Layout channels_last_layout(const Shape& shape) {
  if (shape.rank() != 4 && shape.rank() != 5) throw Error("channels_last needs 4 or 5 dimensions");
  const Shape strides = contiguous_layout(shape.without(1).inserted(-1, shape[1])).strides;
  return {shape, strides.without(-1).inserted(1, 1)};
}

bool is_dense(const Layout& layout) {
  return is_contiguous(layout) || (span_of(layout) == layout.shape.numel() && !may_overlap(layout));
}

bool may_overlap(const Layout& layout) {
  const auto& [shape, strides] = layout;
  for (int dim = 0; dim < shape.rank(); ++dim) {
    if (shape[dim] < 2) continue;
    std::int64_t inside = 0;
    for (int other = 0; other < shape.rank(); ++other) {
      if (other != dim && shape[other] > 1 && strides[other] <= strides[dim])
        inside += (shape[other] - 1) * strides[other];
    }
    if (strides[dim] <= inside) return true;
  }
  return false;
}

std::int64_t span_of(const Layout& layout) {
  std::int64_t span = 1;
  for (int dim = 0; dim < layout.shape.rank(); ++dim) {
    if (layout.shape[dim] == 0) return 0;
    span += checked_mul(layout.shape[dim] - 1, layout.strides[dim]);
  }
  return span;
}

Layout pointwise_layout(std::initializer_list<const Layout*> operands) {
  Shape shape;
  for (const Layout* operand : operands) shape = broadcast(shape, operand->shape);
  if (std::ranges::all_of(operands, [](const Layout* each) { return is_contiguous(*each); }))
    return contiguous_layout(shape);
  return dense_in_order_of(operands, shape);
}

Layout pointwise_layout(const Layout& a, const Layout& b) {
  if (is_contiguous(a) && is_contiguous(b)) return contiguous_layout(larger_of(a.shape, b.shape));
  return dense_in_order_of({&a, &b}, larger_of(a.shape, b.shape));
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
