#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

Tensor view(const Tensor& x, const Layout& layout) {
  Tensor result = alias(x, layout);
  result->is_view = true;
  return result;
}

Tensor narrowed(const Tensor& x, int dim, std::int64_t size) {
  return view(x, {x.shape().with(dim, size), x.layout().strides});
}

// The gradient of taking a part of a tensor is a whole new tensor.
void grad_into_zeros(Node& node) {
  const Tensor& grad = node.grad();
  node.input_grads[0] = compute("zero-padded grad", node.input(0).shape, grad.dtype(), {&grad});
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const std::optional<Layout> layout = viewed_layout(x.layout(), shape);
  return Op(x).done(
      layout ? view(x, *layout) : compute("reshape", shape, x.dtype(), {&x}),
      [](Node& node) { node.input_grads[0] = reshape(node.grad(), node.input(0).shape); });
}

Tensor transpose(const Tensor& x, int a, int b) {
  Layout layout = x.layout();
  std::swap(layout.shape[a], layout.shape[b]);
  std::swap(layout.strides[a], layout.strides[b]);
  const Derivative derivative = [](Node& node) {
    node.input_grads[0] = transpose(node.grad(), node.argument(0), node.argument(1));
  };
  return Op(x).done(view(x, layout), derivative, a, b);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  return Op(x).done(view(x, expanded_layout(x.layout(), shape)), pass_through);
}

Tensor slice(const Tensor& x, int dim, std::int64_t size) {
  return Op(x).done(narrowed(x, dim, size), size == x.size(dim) ? pass_through : grad_into_zeros);
}

std::array<Tensor, 3> split_last(const Tensor& x, int parts) {
  Op op(x);
  std::array<Tensor, 3> pieces;
  for (int i = 0; i < parts; ++i) {
    pieces[i] = op.done(narrowed(x, -1, x.size(-1) / parts), [](Node& node) {
      node.input_grads[0] = compute("cat", node.input(0).shape, node.input(0).dtype,
                                    {&node.grad(0), &node.grad(1), &node.grad(2)});
    });
  }
  return pieces;
}

Tensor contiguous(const Tensor& x) {
  if (is_contiguous(x.layout())) return x;
  return Op(x).done(compute("contiguous", x.shape(), x.dtype(), {&x}), pass_through);
}

Tensor cat(int dim, const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& d) {
  Shape shape = a.shape();
  DType dtype = a.dtype();
  for (const Tensor* further : {&b, &c, &d}) {
    if (!*further) continue;
    shape[dim] += further->size(dim);
    dtype = promote(dtype, further->dtype());
  }
  const Derivative derivative = [](Node& node) {
    const int along = node.argument(0);
    for (int i = 0; i < kMaxInputs; ++i) {
      if (node.needs(i))
        node.input_grads[i] = narrowed(node.grad(), along, node.input(i).shape[along]);
    }
  };
  return Op(a, b, c, d).done(compute("cat", shape, dtype, {&a, &b, &c, &d}), derivative, dim);
}

Tensor moved(const char* op, const Tensor& x, const Shape& shape) {
  return Op(x).done(compute(op, shape, x.dtype(), {&x}), grad_into_zeros);
}

Tensor roll_both_ways(const Tensor& x) {
  const auto rolled = [](const Tensor& y) {
    const Tensor once = compute("roll", y.shape(), y.dtype(), {&y});
    return pointwise("roll", once);
  };
  return Op(x).done(rolled(x),
                    [](Node& node) { node.input_grads[0] = roll_both_ways(node.grad()); });
}

Tensor first_token(const Tensor& x) { return reshape(slice(x, 1, 1), {x.size(0), x.size(2)}); }

Tensor pad_last(const Tensor& x, std::int64_t size) {
  if (size == x.size(-1)) return x;
  return Op(x).done(compute("pad", x.shape().with(-1, size), x.dtype(), {&x}), grad_into_zeros);
}

Tensor gather(const Tensor& x, const Tensor& indices, const Shape& shape) {
  Op op(x);
  op.save(indices);
  return op.done(compute("index", shape, x.dtype(), {&x, &indices}), grad_into_zeros);
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Shape& shape) {
  Tensor result = compute("index_put", shape, x.dtype(), {&x, &indices});
  Op op(x);
  op.save(indices);
  return op.done(std::move(result), [](Node& node) {
    node.input_grads[0] = gather(node.grad(), node.saved[0], node.input(0).shape);
  });
}

}  // namespace dryfit::sim
