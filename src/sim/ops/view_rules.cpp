// Functions that give other sizes and strides to the same memory.

#include <fmt/ranges.h>

#include <algorithm>

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/ops/rules.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// Of one split. Each is a tensor that Python would loop over.
constexpr std::int64_t kMostPieces = 1 << 16;

// `sizes` with its -1, if it has one, made up so that it has `count` elements.
Shape inferred(Shape sizes, std::int64_t count) {
  std::optional<int> open;
  std::int64_t known = 1;
  for (int dim = 0; dim < sizes.rank(); ++dim) {
    if (sizes[dim] == -1 && !open) {
      open = dim;
    } else if (sizes[dim] < 0) {
      throw Error("a size cannot be {}", sizes[dim]);
    } else {
      known = checked_mul(known, sizes[dim]);
    }
  }
  if (open ? known == 0 || count % known != 0 : known != count)
    throw Error("{} elements do not make the shape [{}]", count, fmt::join(sizes, ", "));
  if (open) sizes[*open] = count / known;
  return sizes;
}

Tensor checked_view(const Tensor& x, const Shape& sizes) {
  const Shape shape = inferred(sizes, x.numel());
  if (!is_contiguous(x.layout()) && !viewed_layout(x.layout(), shape))
    throw Error("its strides allow no view as [{}]", fmt::join(shape, ", "));
  return reshape(x, shape);
}

Tensor view_as_dtype(const Tensor& x, DType dtype) {
  Layout layout = x.layout();
  const std::int64_t from = size_of(x.dtype());
  const std::int64_t into = size_of(dtype);
  if (from != into) {
    if (x.rank() == 0 || layout.strides[-1] != 1 || x.size(-1) * from % into != 0)
      throw Error("its last dimension cannot be viewed as {}", name_of(dtype));
    layout.shape[-1] = checked_mul(layout.shape[-1], from) / into;
    for (int dim = 0; dim + 1 < x.rank(); ++dim)
      layout.strides[dim] = checked_mul(layout.strides[dim], from) / into;
  }
  Tensor result = alias(x, layout);
  result->dtype = dtype;
  return result;
}

Value view_rule(Arguments a) {
  const List& sizes = a[1].list();
  if (sizes.size() == 1 && sizes[0].as<DType>() != nullptr)
    return view_as_dtype(a[0].tensor(), sizes[0].dtype());
  return checked_view(a[0].tensor(), integers_from(a[1]));
}

Value unflatten_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (x.rank() == 0) throw Error("a scalar cannot be unflattened");
  int dim = dim_from(a[1], x.rank());
  const Shape sizes = inferred(integers_from(a[2]), x.size(dim));
  Shape shape = x.shape().without(dim);
  for (const std::int64_t size : sizes) shape = shape.inserted(dim++, size);
  return reshape(x, shape);
}

Tensor squeezed(Tensor x, const Value& dims) {
  const Shape named = dims.is_none() ? Shape() : dims_from(dims, x.rank());
  x = reshape(x, x.shape());
  for (int dim = x.rank() - 1; dim >= 0; --dim) {
    if (x.size(dim) == 1 && (dims.is_none() || std::ranges::count(named, dim) != 0))
      x = squeeze(x, dim);
  }
  return x;
}

// For an operator that changes its operand's own sizes: squeeze_ and its like.
Tensor changed_to(const Tensor& x, const Layout& layout) {
  if (x->base && x.requires_grad()) throw Error("changing the sizes of a view is not modelled");
  Op op(x);
  x->layout = layout;
  return op.done_in_place(
      x, [](Node& node) { node.input_grads[0] = reshape(node.grad(), node.input(0).shape); });
}

Tensor reversed_dims(const Tensor& x) {
  Shape order;
  for (int dim = x.rank() - 1; dim >= 0; --dim) order.push_back(dim);
  return permute(x, order);
}

Value permute_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Shape order = dims_from(a[1], x.rank());
  if (order.rank() != x.rank()) throw Error("expected {} dimensions", x.rank());
  return permute(x, order);
}

Value movedim_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Shape sources = dims_from(a[1], x.rank());
  const Shape places = dims_from(a[2], x.rank());
  if (sources.rank() != places.rank()) throw Error("expected as many places as dimensions");
  Shape order;
  for (int place = 0, staying = 0; place < x.rank(); ++place) {
    while (std::ranges::count(sources, staying) != 0) ++staying;
    const auto* found = std::ranges::find(places, place);
    order.push_back(found != places.end() ? sources[static_cast<int>(found - places.begin())]
                                          : staying++);
  }
  return permute(x, order);
}

Tensor checked_expand(const Tensor& x, Shape sizes) {
  if (sizes.rank() < x.rank()) throw Error("expected at least {} sizes", x.rank());
  for (int dim = -sizes.rank(); dim < 0; ++dim) {
    const bool exists = -dim <= x.rank();
    if (exists && sizes[dim] == -1) sizes[dim] = x.size(dim);
    if (sizes[dim] < 0) throw Error("a size cannot be {}", sizes[dim]);
  }
  check_expands(x.shape(), sizes);
  contiguous_layout(sizes);  // throws for a tensor too large to compute with
  return expand(x, sizes);
}

// The size of the dimension that is cut.
std::int64_t length_along(const Tensor& x, int dim) {
  if (x.rank() == 0) throw Error("a scalar cannot be cut");
  return x.size(dim);
}

std::int64_t count_of_pieces(std::int64_t count) {
  if (count < 1 || count > kMostPieces) throw Error("cannot cut into {} pieces", count);
  return count;
}

Value narrow_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank());
  const std::int64_t whole = length_along(x, dim);
  const std::int64_t given = bounded(a[2].integer());
  const std::int64_t start = given < 0 ? given + whole : given;
  const std::int64_t length = a[3].integer();
  if (start < 0 || length < 0 || length > whole - start)
    throw Error("{} elements from {} on are not among {}", length, given, whole);
  return narrow(x, dim, length);
}

Value select_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank());
  check_index(a[2].integer(), length_along(x, dim));
  return select(x, dim);
}

List split_evenly(const Tensor& x, std::int64_t size, int dim) {
  const std::int64_t whole = length_along(x, dim);
  if (size < 0 || (size == 0 && whole > 0)) throw Error("cannot cut into pieces of {}", size);
  std::vector sizes(whole == 0 ? 1 : count_of_pieces(ceil_div(whole, size)), size);
  sizes.back() = whole - size * (std::ssize(sizes) - 1);
  return list_of(split(x, sizes, dim));
}

Value split_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[2], x.rank(), 0);
  if (a[1].as<List>() == nullptr) return split_evenly(x, bounded(a[1].integer()), dim);
  std::vector<std::int64_t> sizes;
  std::int64_t left = length_along(x, dim);
  for (const Value& given : a[1].list()) {
    const std::int64_t size = sizes.emplace_back(given.integer());
    if (size < 0 || size > left) throw Error("the pieces do not add up to {}", x.size(dim));
    left -= size;
  }
  if (left != 0) throw Error("the pieces do not add up to {}", x.size(dim));
  return list_of(split(x, sizes, dim));
}

Value chunk_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[2], x.rank(), 0);
  const std::int64_t chunks = count_of_pieces(a[1].integer());
  const std::int64_t whole = length_along(x, dim);
  if (whole == 0) return list_of(split(x, std::vector<std::int64_t>(chunks), dim));
  return split_evenly(x, ceil_div(whole, chunks), dim);
}

// Each piece is a slice of its own.
Value tensor_split_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[2], x.rank(), 0);
  const std::int64_t whole = length_along(x, dim);
  List pieces;
  if (a[1].as<List>() == nullptr) {
    const std::int64_t count = count_of_pieces(a[1].integer());
    for (std::int64_t i = 0; i < count; ++i)
      pieces.emplace_back(narrow(x, dim, whole / count + (i < whole % count ? 1 : 0)));
    return pieces;
  }
  Slice between;
  for (const Value& place : a[1].list()) {
    between.stop = place.integer();
    pieces.emplace_back(narrow(x, dim, length_of(between, whole)));
    between = {.start = between.stop};
  }
  pieces.emplace_back(narrow(x, dim, length_of(between, whole)));
  return pieces;
}

Value unbind_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank(), 0);
  if (length_along(x, dim) > 0) count_of_pieces(x.size(dim));
  return list_of(unbind(x, dim));
}

// im2col and col2im begin with a result as large as their input, and resize it.
Tensor rearranged(const char* name, const Tensor& x, const Shape& shape) {
  Tensor result = empty(name, x.shape(), x.dtype());
  const Tensor input = contiguous(detach(x));
  result = shape.numel() > x.numel() ? empty(name, shape, x.dtype())
                                     : alias(result, contiguous_layout(shape));
  launch(name, {&input}, {&result});
  return result;
}

// F.unfold, which copies each window of an image into a column. Each setting is one number or two.
Tensor im2col(const Tensor& x, const Shape& kernel, const Shape& dilation, const Shape& padding,
              const Shape& stride) {
  if (x.rank() != 3 && x.rank() != 4) throw Error("expected images");
  Shape shape = x.shape().without(-1).with(-1, 1);
  for (const int dim : {-2, -1}) {
    const auto along = [&](const Shape& setting, std::int64_t least) {
      if (setting.rank() < 1 || setting.rank() > 2) throw Error("expected one number or two");
      const std::int64_t number = setting[std::max(dim, -setting.rank())];
      if (number < least) throw Error("a window cannot have a setting of {}", number);
      return number;
    };
    const std::int64_t reach = checked_mul(along(dilation, 1), along(kernel, 1) - 1) + 1;
    const std::int64_t room = x.size(dim) + 2 * along(padding, 0) - reach;
    if (room < 0) throw Error("the window is larger than the image");
    shape[-2] = checked_mul(shape[-2], along(kernel, 1));
    shape[-1] = checked_mul(shape[-1], room / along(stride, 1) + 1);
  }
  return Op(x).done(rearranged("im2col", x, shape), [](Node& node) {
    node.input_grads[0] = rearranged("col2im", node.grad(), node.input(0).shape);
  });
}

// Tensor.unfold, unless the arguments are those of F.unfold, which has the same name.
Value unfold_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (a[1].as<std::int64_t>() == nullptr || a[3].is_none() || !a[4].is_none()) {
    const auto setting = [&](int place, int keyword, std::int64_t usual) {
      const Value& given = a[place].is_none() ? a[keyword] : a[place];
      return given.is_none() ? Shape{usual} : integers_from(given);
    };
    return im2col(x, setting(1, 5, 0), setting(2, 6, 1), setting(3, 7, 0), setting(4, 4, 1));
  }
  const int dim = dim_from(a[1], x.rank());
  const std::int64_t size = a[2].integer();
  const std::int64_t step = a[3].integer();
  if (size < 0 || size > length_along(x, dim) || step < 1)
    throw Error("no windows of {} at steps of {} in {} elements", size, step, x.size(dim));
  Layout layout = x.layout();
  layout.shape[dim] = (x.size(dim) - size) / step + 1;
  layout.shape.push_back(size);
  layout.strides.push_back(layout.strides[dim]);
  layout.strides[dim] = checked_mul(layout.strides[dim], step);
  contiguous_layout(layout.shape);  // throws for a tensor too large to compute with
  return part_of(x, layout);
}

Value diagonal_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const std::int64_t offset = bounded(a[1].integer_or(0));
  const int rows = dim_from(a[2], x.rank(), 0);
  const int columns = dim_from(a[3], x.rank(), 1);
  if (rows == columns) throw Error("dimension {} is named twice", rows);
  const auto& [shape, strides] = x.layout();
  const std::int64_t length = std::min(shape[rows] + std::min<std::int64_t>(offset, 0),
                                       shape[columns] - std::max<std::int64_t>(offset, 0));
  const auto others = [&](const Shape& all) {
    return all.without(std::max(rows, columns)).without(std::min(rows, columns));
  };
  return part_of(x, {others(shape).inserted(-1, std::max<std::int64_t>(length, 0)),
                     others(strides).inserted(-1, strides[rows] + strides[columns])});
}

Value meshgrid_rule(Arguments a) {
  Tensors axes = tensors_from(a[0]);
  const bool swaps = !a[1].is_none() && a[1].text() == "xy" && axes.size() >= 2;
  if (swaps) std::swap(axes[0], axes[1]);
  Shape shape;
  Shape ones;
  for (const Tensor& axis : axes) {
    if (axis.rank() > 1) throw Error("expected tensors of one dimension");
    shape.push_back(axis.numel());
    ones.push_back(1);
  }
  for (int dim = 0; dim < shape.rank(); ++dim)
    axes[dim] = checked_expand(reshape(axes[dim], ones.with(dim, shape[dim])), shape);
  if (swaps) std::swap(axes[0], axes[1]);
  return list_of(std::move(axes));
}

Value broadcast_tensors_rule(Arguments a) {
  Tensors tensors = tensors_from(a[0]);
  Shape shape;
  for (const Tensor& tensor : tensors) shape = broadcast(shape, tensor.shape());
  for (Tensor& tensor : tensors) {
    if (tensor.shape() != shape) tensor = checked_expand(tensor, shape);
  }
  return list_of(std::move(tensors));
}

template <int kRank>
Value at_least_rule(Arguments a) {
  Tensor x = a[0].tensor();
  while (x.rank() < kRank) x = unsqueeze(x, 0);
  return x;
}

Value requires_grad_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (!flag_from(a[1], true)) {
    if (x.requires_grad()) throw Error("requires_grad_(False) is not modelled");
  } else if (is_differentiable(x.dtype())) {
    require_grad(x);
  } else {
    throw Error("a tensor of {} cannot require a gradient", name_of(x.dtype()));
  }
  return x;
}

constexpr Rule kViewRules[] = {
    {"view", "input *size|dtype", view_rule},
    {"view_as", "input other",
     [](Arguments a) -> Value { return checked_view(a[0].tensor(), a[1].tensor().shape()); }},
    {"reshape", "input *shape",
     [](Arguments a) -> Value {
       return reshape(a[0].tensor(), inferred(integers_from(a[1]), a[0].tensor().numel()));
     }},
    {"reshape_as", "input other",
     [](Arguments a) -> Value {
       return reshape(a[0].tensor(), inferred(a[1].tensor().shape(), a[0].tensor().numel()));
     }},
    {"flatten", "input start_dim end_dim",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       return flatten(x, dim_from(a[1], x.rank(), 0), dim_from(a[2], x.rank(), -1));
     }},
    {"ravel", "input",
     [](Arguments a) -> Value {
       return reshape(contiguous(a[0].tensor()), {a[0].tensor().numel()});
     }},
    {"unflatten", "input dim sizes", unflatten_rule},
    {"squeeze", "input *dim|axis",
     [](Arguments a) -> Value { return squeezed(a[0].tensor(), a[1]); }},
    {"squeeze_", "input *dim|axis",
     [](Arguments a) -> Value {
       return changed_to(a[0].tensor(), squeezed(detach(a[0].tensor()), a[1]).layout());
     }},
    {"unsqueeze", "input dim|axis",
     [](Arguments a) -> Value {
       return unsqueeze(a[0].tensor(), dim_from(a[1], a[0].tensor().rank() + 1));
     }},
    {"unsqueeze_", "input dim|axis",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       return changed_to(x, unsqueeze(detach(x), dim_from(a[1], x.rank() + 1)).layout());
     }},
    {"atleast_1d", "input", at_least_rule<1>},
    {"atleast_2d", "input", at_least_rule<2>},
    {"transpose swapaxes swapdims", "input dim0|axis0 dim1|axis1",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       return transpose(x, dim_from(a[1], x.rank()), dim_from(a[2], x.rank()));
     }},
    {"t", "input",
     [](Arguments a) -> Value {
       if (a[0].tensor().rank() > 2) throw Error("expected at most 2 dimensions");
       return transpose(a[0].tensor(), 0, -1);
     }},
    {"T", "input", [](Arguments a) -> Value { return reversed_dims(a[0].tensor()); }},
    {"mT", "input", [](Arguments a) -> Value { return transpose(a[0].tensor(), -2, -1); }},
    {"permute", "input *dims", permute_rule},
    {"movedim moveaxis", "input source destination", movedim_rule},
    {"expand broadcast_to", "input *size",
     [](Arguments a) -> Value { return checked_expand(a[0].tensor(), integers_from(a[1])); }},
    {"expand_as", "input other",
     [](Arguments a) -> Value { return checked_expand(a[0].tensor(), a[1].tensor().shape()); }},
    {"broadcast_tensors", "*tensors", broadcast_tensors_rule},
    {"meshgrid", "*tensors indexing", meshgrid_rule},
    {"narrow", "input dim start length", narrow_rule},
    {"select", "input dim index", select_rule},
    {"split split_with_sizes", "tensor|input split_size_or_sections|split_size|split_sizes dim",
     split_rule},
    {"chunk", "input chunks dim|axis", chunk_rule},
    {"tensor_split", "input indices_or_sections|indices|sections dim", tensor_split_rule},
    {"unbind", "input dim|axis", unbind_rule},
    {"unfold", "input dimension size step stride kernel_size dilation padding", unfold_rule},
    {"diagonal", "input offset dim1 dim2", diagonal_rule},
    {"view_as_real", "input", [](Arguments a) -> Value { return view_as_real(a[0].tensor()); }},
    {"view_as_complex", "input",
     [](Arguments a) -> Value { return view_as_complex(a[0].tensor()); }},
    {"real", "input",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       return is_complex(x.dtype()) ? select(view_as_real(x), -1) : x;
     }},
    {"imag", "input", [](Arguments a) -> Value { return select(view_as_real(a[0].tensor()), -1); }},
    {"detach data", "input", [](Arguments a) -> Value { return detach(a[0].tensor()); }},
    {"requires_grad_", "input requires_grad", requires_grad_rule},
};

}  // namespace

Rules view_rules() { return kViewRules; }

}  // namespace dryfit::sim
