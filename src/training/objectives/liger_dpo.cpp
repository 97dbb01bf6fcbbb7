#include "training/objectives/liger_dpo.h"

#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;

// Inductor's buffers, as PyTorch 2.16 plans them. Returns the gradient of the pair's states.
Tensor gradients_of_pair(const Tensor& hidden, const Tensor& weight, const Tensor& weight_grad) {
  const Shape rows = {2 * hidden.size(1), hidden.size(2)};
  const Shape scores = rows.with(1, weight.size(0));
  const Tensor pair = empty("cat", rows, hidden.dtype());
  const Tensor reference_pair = empty_like("cat", pair);
  const Tensor logits = gemm(scores, pair, weight, rows[1]);
  gemm(scores, reference_pair, weight, rows[1]);
  Tensor scattered = compute("grad", scores, DType::Float32, {&logits});
  // In fp32 it writes this over another buffer for some shapes, and not for others.
  const Tensor grad = pointwise("grad", scattered, logits.dtype());
  scattered.reset();
  Tensor pair_grad = gemm(rows, grad, weight, scores[1]);
  if (weight_grad) in_place("add", weight_grad, gemm(weight.shape(), grad, pair, rows[0]));
  return pair_grad;
}

}  // namespace

Tensor liger_dpo_loss(const Tensor& hidden, const Tensor& weight, const Tensor& reference_hidden) {
  Op op(hidden, weight);
  const auto recording = no_grad();
  const Tensor weight_grad = weight.requires_grad() ? empty_like("grad", weight) : Tensor();
  const std::int64_t pairs = hidden.size(0) / 2;
  // The last pair finds the gradients of all the others, and is the only one that is run.
  const Tensor earlier = empty("grad", hidden.shape().with(0, 2 * (pairs - 1)), hidden.dtype());
  const auto repeated = standing_for(pairs, 1);
  const Tensor last = gradients_of_pair(hidden, weight, weight_grad);
  op.save(compute("cat", hidden.shape(), hidden.dtype(), {&earlier, &last}));
  op.save(weight_grad);
  // It scales copies of both, unless the loss's own gradient is 1.
  return op.done(compute("loss", {}, DType::Float32, {&reference_hidden}), [](Node& node) {
    for (const int i : {0, 1}) {
      if (node.needs(i)) node.input_grads[i] = pointwise("grad", node.saved[i]);
    }
  });
}

}  // namespace dryfit::training
