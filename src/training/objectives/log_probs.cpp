#include "training/objectives/log_probs.h"

#include <algorithm>

#include "sim/ops.h"
#include "training/fused_head.h"

namespace dryfit::training {
namespace {

using namespace sim;

Tensor one_number(const Tensor& from) {
  return compute("log-probabilities", {}, DType::Float32, {&from});
}

Tensor gradient_of_input(const Node& node) {
  return compute("grad", node.input(0).shape, node.input(0).dtype, {});
}

// _LogProbEntropyFunction.
Tensor in_triton(const Tensor& logits) {
  Op op(logits);
  op.save(logits);
  return op.done(one_number(logits),
                 [](Node& node) { node.input_grads[0] = gradient_of_input(node); });
}

// torch.gather, whose gradient is scattered into zeros.
Tensor at_labels(const Tensor& scores) {
  Op op(scores);
  op.save(scores);
  return op.done(one_number(scores),
                 [](Node& node) { node.input_grads[0] = gradient_of_input(node); });
}

Tensor log_sum_exp(const Tensor& x) {
  Op op(x);
  op.save(x);
  return op.done(one_number(pointwise("sub", x)), [](Node& node) {
    const Tensor shifted = pointwise("sub", node.saved[0]);
    const Tensor exponentials = pointwise("exp", shifted);
    node.input_grads[0] = pointwise("grad", exponentials);
  });
}

Tensor log_softmax_of_rows(const Tensor& x) {
  Op op(x);
  Tensor result = pointwise("log_softmax", x);
  op.save_result(result);
  return op.done(std::move(result),
                 [](Node& node) { node.input_grads[0] = gradient_of_input(node); });
}

// A text at a time.
Tensor in_pytorch(const Tensor& logits) {
  const bool is_wide = logits.dtype() == DType::Float32;
  Tensor sum = is_wide ? at_labels(logits) : Tensor();
  Tensor normalised;
  for (const Tensor& text : unbind(logits, 0)) {
    if (!is_wide) normalised = log_softmax_of_rows(text);
    const Tensor part = is_wide ? log_sum_exp(text) : at_labels(normalised);
    sum = sum ? sum + part : part;
  }
  return sum;
}

}  // namespace

Tensor fused_log_probs(const Runner& runner, const models::Batch& batch, std::int64_t tokens,
                       LogProbs way) {
  return forward_to(runner, batch, [&](const Tensor& hidden, const models::Module& head) {
    return through_fused_head(runner.job(), head, hidden, batch.labels, tokens, way);
  });
}

Tensor selective_log_softmax(const Tensor& logits, LogProbs way) {
  return way == LogProbs::Kernel ? in_triton(logits) : in_pytorch(logits);
}

void measure_entropy(const Tensor& logits, LogProbs way) {
  constexpr std::int64_t kRows = 128;
  if (way == LogProbs::Kernel) return;
  const auto recording = no_grad();
  const Tensor flat = flatten(logits, 0, 1);
  const auto repeated = standing_for(flat.size(0), kRows);
  const Tensor chunk = pointwise("log_softmax", slice(flat, 0, std::min(flat.size(0), kRows)));
  pointwise("entropy", pointwise("exp", chunk), chunk);
}

}  // namespace dryfit::training
