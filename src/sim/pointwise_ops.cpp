#include "sim/autocast.h"
#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

void pass_to_both(Node& node) {
  for (const int i : {0, 1}) {
    if (node.needs(i)) node.input_grads[i] = node.grad();
  }
}

void one_kernel(Node& node) {
  node.input_grads[0] = pointwise("grad", node.grad(), node.saved[0], node.grad().dtype());
}

// grad * (c * saved ** p), which PyTorch does not fuse.
void power_rule(Node& node) {
  const Tensor power = pointwise("pow", node.saved[0]);
  const Tensor slope = pointwise("mul", power);
  node.input_grads[0] = pointwise("grad", node.grad(), slope);
}

Tensor saving_input(const char* name, const Tensor& x, Derivative derivative) {
  Op op(x);
  op.save(x);
  return op.done(pointwise(name, x), derivative);
}

Tensor saving_result(const char* name, const Tensor& x, Derivative derivative) {
  Op op(x);
  Tensor result = pointwise(name, x);
  op.save_result(result);
  return op.done(std::move(result), derivative);
}

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) {
  return Op(a, b).done(pointwise("add", a, b), pass_to_both);
}

Tensor add_into(const Tensor& sum, const Tensor& x) {
  in_place("add", sum, x);
  return Op(sum, x).done(detach(sum), pass_to_both);
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  Op op(a, b);
  op.save_if(a.requires_grad(), b);
  op.save_if(b.requires_grad(), a);
  return op.done(pointwise("mul", a, b), [](Node& node) {
    for (const int i : {1, 0}) {
      if (node.needs(i)) node.input_grads[i] = pointwise("grad", node.grad(), node.saved[i]);
    }
  });
}

Tensor add_scalar(const Tensor& x) { return Op(x).done(pointwise("add", x), pass_through); }

Tensor scale(const Tensor& x) {
  return Op(x).done(pointwise("mul", x),
                    [](Node& node) { node.input_grads[0] = pointwise("grad", node.grad()); });
}

Tensor pow(const Tensor& x) { return saving_input("pow", Autocast::widened(x), power_rule); }
Tensor rsqrt(const Tensor& x) { return saving_result("rsqrt", Autocast::widened(x), power_rule); }
Tensor tanh(const Tensor& x) { return saving_result("tanh", x, one_kernel); }
Tensor relu(const Tensor& x) { return saving_result("relu", x, one_kernel); }
Tensor silu(const Tensor& x) { return saving_input("silu", x, one_kernel); }
Tensor gelu(const Tensor& x) { return saving_input("gelu", x, one_kernel); }

Tensor clamp(const Tensor& x) {
  return saving_input("clamp", x, [](Node& node) {
    const Tensor within = pointwise("ge", node.saved[0], DType::Bool);
    in_place("and", within, pointwise("le", node.saved[0], DType::Bool));
    node.input_grads[0] = pointwise("grad", node.grad(), within);
  });
}

Tensor dropout(const Tensor& x, double probability) {
  if (probability == 0 || !state().training) return x;
  Op op(x);
  const Tensor mask = empty_like("dropout mask", x, DType::Bool);
  Tensor result = empty_like("dropout", x);
  launch("dropout", {&x}, {&result, &mask});
  op.save(mask);
  return op.done(std::move(result), one_kernel);
}

Tensor masked(const Tensor& x, const Tensor& condition) {
  Op op(x);
  op.save(condition);
  return op.done(pointwise("where", condition, x, x.dtype()), one_kernel);
}

}  // namespace dryfit::sim
