// LigerFusedMoEFunction, from liger_kernel/ops/fused_moe.py.

#include "training/liger_experts.h"

#include "core/error.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;

// triton.testing.do_bench clears the cache between timings by writing this.
void autotune() { scratch("Triton's autotuner", 256 * kMiB); }

void grouped_kernel(const Tensor& result, const Tensor& operand, const Tensor& weights,
                    std::int64_t rows) {
  const std::int64_t each = weights.size(1) * weights.size(2);
  launch("matmul", {&operand, &weights}, {&result},
         2.0 * static_cast<double>(rows) * static_cast<double>(each));
}

// The weights' gradients are made even where they are frozen.
void fused_experts_derivative(Node& node) {
  const Tensor grad = contiguous(node.grad());
  const Tensor& gate_up = node.saved[1];
  const Tensor& down = node.saved[2];
  const Tensor& before_gate = node.saved[3];
  const std::int64_t rows = before_gate.size(0);
  const Tensor of_gate = empty_like("grad", before_gate, grad.dtype());
  const Tensor gated = empty("grad", Shape{rows, down.size(2)}, grad.dtype());
  const Tensor of_routing = empty("grad", node.saved[4].shape(), grad.dtype());
  grouped_kernel(of_gate, grad, down, rows);
  const Tensor of_down = empty_like("grad", down);
  grouped_kernel(of_down, gated, down, rows);
  const Tensor of_rows = empty("grad", Shape{rows, grad.size(1)}, grad.dtype());
  grouped_kernel(of_rows, of_gate, gate_up, rows);
  node.input_grads[0] = compute("grad", grad.shape(), grad.dtype(), {&of_rows});
  const Tensor of_gate_up = empty_like("grad", gate_up);
  grouped_kernel(of_gate_up, of_gate, gate_up, rows);
  if (node.argument(0) != 0) autotune();
  if (node.needs(1)) node.input_grads[1] = of_gate_up;
  if (node.needs(2)) node.input_grads[2] = of_down;
  if (node.needs(3)) node.input_grads[3] = of_routing;
}

}  // namespace

Tensors fused_experts(const models::Call& call, const std::shared_ptr<ExpertTuning>& tuning) {
  const auto named = [&](std::string_view name) {
    for (const auto& parameter : call.module.holder().parameters) {
      if (parameter->name == name && parameter->read().rank() == 3) return parameter->read();
    }
    throw Error("Liger's experts need an unquantised {} in {}. Leave --use_liger_kernel out.", name,
                call.module.name());
  };
  const Tensor gate_up = named("gate_up_proj");
  const Tensor down = named("down_proj");
  const Tensor& hidden = call.inputs.at(0);
  const Tensor& routing = call.inputs.at(2);
  const std::int64_t width = hidden.size(-1);
  const std::int64_t rows = routing.numel();
  const Tensor x = reshape(hidden, {hidden.numel() / width, width});

  Op op(x, gate_up, down, routing);
  op.hook([tuning](Node& node) { node.arguments[0] = !std::exchange(tuning->backward, true); });
  Tensor result;
  {
    const Tensor places = empty("token indices", Shape{3, rows}, DType::Int32);
    const Tensor before_gate = empty("linear", Shape{rows, gate_up.size(1)}, x.dtype());
    const Tensor gated = empty("gated activation", Shape{rows, down.size(2)}, x.dtype());
    grouped_kernel(before_gate, x, gate_up, rows);
    const Tensor unsummed = empty("linear", Shape{rows, width}, x.dtype());
    grouped_kernel(unsummed, gated, down, rows);
    result = compute("sum", x.shape(), x.dtype(), {&unsummed});
    if (!std::exchange(tuning->forward, true)) autotune();
    for (const Tensor* saved : {&x, &gate_up, &down, &before_gate, &routing, &places})
      op.save(*saved);
  }
  return {reshape(op.done(std::move(result), fused_experts_derivative), hidden.shape())};
}

}  // namespace dryfit::training
