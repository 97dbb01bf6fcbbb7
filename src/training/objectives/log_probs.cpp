#include "training/objectives/log_probs.h"

#include <algorithm>

#include "sim/ops.h"
#include "sim/ops/table.h"
#include "training/fused_head.h"

namespace dryfit::training {
namespace {

using namespace sim;

constexpr std::int64_t kLast = -1;

// A text at a time.
Tensor in_pytorch(const Tensor& logits) {
  const bool is_wide = logits.dtype() == DType::Float32;
  Tensor sum = is_wide ? at_labels(logits) : Tensor();
  Tensor normalised;
  for (const Tensor& text : unbind(logits, 0)) {
    if (!is_wide) normalised = log_probabilities(text);
    const Tensor part =
        is_wide ? call_rule("logsumexp", {text, kLast}).tensor() : at_labels(normalised);
    sum = sum ? sum + part : part;
  }
  return is_wide ? sum_over(sum, 0, sum.dtype()) : sum;
}

}  // namespace

Tensor at_labels(const Tensor& scores) {
  Op op(scores);
  op.save(scores);
  return op.done(compute("log-probabilities", {}, DType::Float32, {&scores}), [](Node& node) {
    node.input_grads[0] = compute("grad", node.input(0).shape, node.input(0).dtype, {});
  });
}

Tensor without_last_token(const Tensor& logits) { return slice(logits, 1, logits.size(1) - 1); }

Tensor log_probabilities(const Tensor& logits) {
  return call_rule("log_softmax", {logits, kLast}).tensor();
}

Tensor fused_log_probs(const Runner& runner, const models::Batch& batch, std::int64_t tokens,
                       LogProbs way) {
  return forward_to(runner, batch, [&](const Tensor& hidden, const models::Module& head) {
    return through_fused_head(runner.job(), head, hidden, batch.labels, tokens, way);
  });
}

Tensor selective_log_softmax(const Tensor& logits, LogProbs way) {
  if (way == LogProbs::FlatKernel) return at_labels(flatten(logits, 0, logits.rank() - 2));
  return way == LogProbs::Kernel ? at_labels(logits) : in_pytorch(logits);
}

Tensor log_of_mixture(const Tensor& student, const Tensor& teacher) {
  Tensors parts = {add_scalar(student)};
  parts.push_back(add_scalar(teacher));
  const Tensor both = stack(parts, 0);
  parts.clear();
  return call_rule("logsumexp", {both, std::int64_t{0}}).tensor();
}

void measure_entropy(const Tensor& logits, LogProbs way) {
  constexpr std::int64_t kRows = 128;
  if (way == LogProbs::Kernel || way == LogProbs::FlatKernel) return;
  const auto recording = no_grad();
  const Tensor flat = flatten(logits, 0, 1);
  const auto repeated = standing_for(flat.size(0), kRows);
  const Tensor chunk = pointwise("log_softmax", slice(flat, 0, std::min(flat.size(0), kRows)));
  pointwise("entropy", pointwise("exp", chunk), chunk);
}

}  // namespace dryfit::training
