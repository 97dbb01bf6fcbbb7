#include <algorithm>

#include "sim/autograd.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// cat passes by a tensor of shape [0], whatever the others' shapes are.
bool is_skipped_by_cat(const Shape& shape) { return shape.rank() == 1 && shape[0] == 0; }

Tensor joined(const char* op, std::span<const Tensor> parts, const Layout& layout) {
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) dtype = promote(dtype, part.dtype());
  Tensor result = empty(op, layout, dtype);
  launch(op, parts, result);
  return result;
}

void cat_derivative(Node& node) {
  const int dim = node.argument(0);
  for (int i = 0; i < node.input_count; ++i) {
    if (!node.needs(i)) continue;
    const Shape& shape = node.input(i).shape;
    node.input_grads[i] = is_skipped_by_cat(shape) ? filled("zero grad", shape, node.input(i).dtype)
                                                   : narrow(node.grad(), dim, shape[dim]);
  }
}

Tensor overwritten_grad(const Node& node) {
  return node.needs(0) ? pointwise("zero grad", node.outputs[0].grad) : Tensor();
}

}  // namespace

Tensor to(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (!is_differentiable(dtype)) return pointwise("cast", x, dtype);
  return Op(x).done(pointwise("cast", x, dtype),
                    [](Node& node) { node.input_grads[0] = to(node.grad(), node.input(0).dtype); });
}

Tensor clone(const Tensor& x) { return Op(x).done(pointwise("clone", x), pass_through); }

Tensor copy_as(const char* op, const Tensor& x, const Layout& layout, DType dtype) {
  Tensor result = empty(op, layout, dtype);
  launch(op, {&x}, {&result});
  return is_differentiable(dtype) ? Op(x).done(std::move(result), pass_through) : result;
}

Tensor contiguous(const Tensor& x) {
  if (is_contiguous(x.layout())) return x;
  return copy_as("contiguous", x, contiguous_layout(x.shape()), x.dtype());
}

Tensor cat(std::span<const Tensor> parts, int dim) {
  const auto counts = [](const Tensor& part) { return !is_skipped_by_cat(part.shape()); };
  const auto first = std::ranges::find_if(parts, counts);
  Shape shape = {0};
  if (first != parts.end()) {
    dim = wrapped_dim(dim, first->rank());
    shape = first->shape().with(dim, 0);
    for (const Tensor& part : parts) shape[dim] += counts(part) ? part.size(dim) : 0;
  }
  const bool channels_last = std::ranges::all_of(
      parts, [](const Tensor& part) { return suggests_channels_last(part.layout()); });
  return Op(parts).done(
      joined("cat", parts, channels_last ? channels_last_layout(shape) : contiguous_layout(shape)),
      cat_derivative, dim);
}

Tensor cat(int dim, const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& d) {
  const std::array parts = {a, b, c, d};
  return cat({parts.data(), d ? 4U : c ? 3U : b ? 2U : 1U}, dim);
}

Tensor stack(std::span<const Tensor> parts, int dim) {
  dim = wrapped_dim(dim, parts[0].rank() + 1);
  const Shape shape = parts[0].shape().inserted(dim, std::ssize(parts));
  // It is a view of `cat` along `dim`, or else `cat` of the unsqueezed parts.
  const bool is_last = dim == parts[0].rank();
  const bool channels_last = std::ranges::all_of(parts, [&](const Tensor& part) {
    return suggests_channels_last((is_last ? unsqueeze(detach(part), dim) : part).layout());
  });
  Layout layout = contiguous_layout(shape);
  if (channels_last) {
    const Shape flat = is_last ? shape : shape.without(dim).with(dim, shape[dim] * shape[dim + 1]);
    layout = viewed_layout(channels_last_layout(flat), shape).value_or(layout);
  }
  const Derivative derivative = [](Node& node) {
    for (int i = 0; i < node.input_count; ++i) {
      if (node.needs(i)) node.input_grads[i] = select(node.grad(), node.argument(0));
    }
  };
  return Op(parts).done(joined("stack", parts, layout), derivative, dim);
}

Tensor flip(const Tensor& x) {
  return Op(x).done(pointwise("flip", x),
                    [](Node& node) { node.input_grads[0] = flip(node.grad()); });
}

Tensor roll(const Tensor& x, int dims) {
  // roll_common takes a dimension at a time, and recurses on the rest.
  Tensors steps = {detach(x)};
  for (int done = 0; done < dims; ++done) {
    const Tensor input = contiguous(steps.back());
    steps.push_back(compute("roll", x.shape(), x.dtype(), {&input}));
  }
  const Derivative derivative = [](Node& node) {
    node.input_grads[0] = roll(node.grad(), node.argument(0));
  };
  return Op(x).done(steps.back(), derivative, dims);
}

Tensor pad(const Tensor& x, const Shape& shape) {
  // constant_pad_nd only clones where nothing is added.
  const bool crops = std::ranges::equal(shape, x.shape(), std::less_equal());
  Tensor result = crops ? empty_like("pad", alias(x, {shape, x.layout().strides}))
                        : empty("pad", suggested_layout(x.layout(), shape), x.dtype());
  launch("pad", {&x}, {&result});
  return Op(x).done(std::move(result), [](Node& node) {
    node.input_grads[0] = pad(node.grad(), node.input(0).shape);
  });
}

Tensor pad_last(const Tensor& x, std::int64_t size) {
  return size == x.size(-1) ? x : pad(x, x.shape().with(-1, size));
}

Tensor copy_into(const Tensor& target, const Tensor& source) {
  Op op(target, source);
  launch("copy", {&source}, {&target});
  return op.done_in_place(target, [](Node& node) {
    node.input_grads[0] = overwritten_grad(node);
    if (node.needs(1)) node.input_grads[1] = to(node.grad(), node.input(1).dtype);
  });
}

Tensor fill(const Tensor& target) {
  Op op(target);
  launch("fill", {}, {&target});
  return op.done_in_place(target, [](Node& node) { node.input_grads[0] = overwritten_grad(node); });
}

}  // namespace dryfit::sim
