#include "training/losses.h"

#include <algorithm>

#include "sim/autocast.h"
#include "sim/checkpoint.h"
#include "sim/ops.h"
#include "training/fused_head.h"

namespace dryfit::training {
namespace {

using namespace sim;

// The sum of the losses of `rows`, `tokens` at a time, each under a checkpoint.
Tensor sum_of_chunks(const Tensor& rows, std::int64_t tokens, const Block& chunk) {
  // The third chunk is the first to find sums of gradients, and those after it are the same.
  constexpr std::int64_t kDistinctChunks = 3;
  const std::int64_t simulated = std::min(rows.size(0), kDistinctChunks * tokens);
  const auto repeated = standing_for(rows.size(0), simulated);
  Tensor loss;
  for (std::int64_t done = 0; done < simulated; done += tokens) {
    const Tensors inputs = {slice(rows, 0, std::min(tokens, rows.size(0) - done))};
    const Tensor part = state().grad_enabled ? checkpoint(chunk, inputs)[0] : chunk(inputs)[0];
    loss = loss ? loss + part : part;
  }
  return loss;
}

// As in python/dryfit/levers/loss.py.
Tensor applied_loss(const ModelConfig& config, const Tensor& hidden, const models::Module& head,
                    const Tensor& labels) {
  constexpr std::int64_t kTokens = 512;
  head(detach(slice(hidden, 1, 1)));
  const Block chunk = [&config, &head, labels](const Tensors& in) {
    Tensor logits = models::adjust_logits(config, head(in[0]));
    logits = to(logits, DType::Float32);
    return Tensors{cross_entropy(logits, labels)};
  };
  return sum_of_chunks(reshape(hidden, {labels.numel(), hidden.size(-1)}), kTokens, chunk);
}

// TRL's chunked_nll, before it had a fused head.
Tensor chunked_loss(const ModelConfig& config, const Tensor& hidden, const Tensor& weight,
                    const Tensor& labels) {
  constexpr std::int64_t kTokens = 256;
  const Block chunk = [&config, weight, labels](const Tensors& in) {
    const Tensor input = to(in[0], DType::Float32);
    // It multiplies by a transpose, so the weight's gradients are views, which are not summed in
    // place.
    Tensor logits = linear(input, transpose(transpose(to(weight, DType::Float32), 0, 1), 0, 1));
    logits = models::adjust_logits(config, std::move(logits));
    if (state().autocast) logits = to(logits, DType::Float32);
    Tensor loss = cross_entropy(logits, labels);
    pointwise("entropy", pointwise("exp", pointwise("log_softmax", logits)));
    return Tensors{loss};
  };
  return sum_of_chunks(labelled_rows(hidden, labels, hidden.size(1) - 1), kTokens, chunk);
}

constexpr std::int64_t kTorchtunePieces = 8;

// torchtune's LinearCrossEntropyLoss.
Tensor split_loss(const Tensor& hidden, const Tensor& weight, const Tensor& labels) {
  const Tensor rows = labelled_rows(hidden, labels, hidden.size(1) - 1);
  Tensor loss;
  for (std::int64_t i = 0; i < kTorchtunePieces; ++i) {
    const Tensor logits = linear(slice(rows, 0, ceil_div(rows.size(0), kTorchtunePieces)), weight);
    const Tensor part = cross_entropy(to(logits, DType::Float32), labels);
    loss = loss ? loss + part : part;
  }
  return loss;
}

// torchtune's TransformerDecoder.chunked_output and CEWithChunkedOutputLoss.
Tensor split_logits_loss(const Tensor& hidden, const Tensor& weight, const Tensor& labels) {
  Tensors pieces(kTorchtunePieces);
  for (Tensor& logits : pieces)
    logits = linear(slice(hidden, 1, ceil_div(hidden.size(1), kTorchtunePieces)), weight);
  Tensor loss;
  for (const Tensor& logits : pieces) {
    const Tensor part = cross_entropy(to(flatten(logits, 0, 1), DType::Float32), labels);
    loss = loss ? loss + part : part;
  }
  return loss;
}

// Each tile of logits is made again, and then both gradients from it.
void cut_loss_derivative(Node& node) {
  const Tensor& rows = node.saved[0];
  const Tensor& weight = node.saved[1];
  const Tensor order = pointwise("argsort", node.saved[2], DType::Int32);
  for (const int i : {0, 1}) {
    if (node.needs(i)) node.input_grads[i] = empty_like("grad", node.saved[i]);
  }
  const double products = node.needs(1) ? 3 : 2;
  launch("cut cross-entropy grad", {&rows, &weight, &order},
         {&node.input_grads[0], &node.input_grads[1]},
         products * 2 * static_cast<double>(rows.size(0)) * static_cast<double>(weight.numel()));
}

// apply_lce and LinearCrossEntropyFunction, in Axolotl's fork of cut-cross-entropy.
Tensor cut_loss(const Tensor& hidden, const Tensor& weight, const Tensor& labels) {
  const Tensor rows = flatten(contiguous(to(hidden, weight.dtype())), 0, 1);
  Op op(rows, weight);
  const Tensor log_sums = empty("log-sum-exp", Shape{labels.numel()}, DType::Float32);
  const Tensor mean_logits = empty("mean logits", Shape{weight.size(0)}, DType::Float32);
  launch("cut cross-entropy", {&rows, &weight}, {&log_sums, &mean_logits},
         2 * static_cast<double>(rows.size(0)) * static_cast<double>(weight.numel()));
  for (const Tensor* saved : {&rows, &weight, &mean_logits, &log_sums}) op.save(*saved);
  return op.done(compute("loss", {}, DType::Float32, {&log_sums}), cut_loss_derivative);
}

}  // namespace

void apply_loss(models::Model& model) {
  const Job& job = model.parts.job;
  if (job.loss == Loss::Whole && !job.applied.chunked_loss) return;
  model.parts.hooks.head_and_loss = [&job](const Tensor& hidden, const models::Module& head,
                                           const Tensor& labels) {
    if (job.applied.chunked_loss)
      return state().training ? applied_loss(job.model, hidden, head, labels) : Tensor();
    if (needs_whole_logits(job)) return Tensor();
    if (job.loss == Loss::Cut) return cut_loss(hidden, head.read(0), labels);
    if (job.loss == Loss::Tiled)
      return through_fused_head(job, head, hidden, labels, hidden.size(1) - 1);
    return head.use(hidden, [&](const Tensor& x) {
      const Tensor& weight = head.weight().tensor;
      if (job.loss == Loss::SplitLogits) return split_logits_loss(x, weight, labels);
      return job.loss == Loss::Chunked ? chunked_loss(job.model, x, weight, labels)
                                       : split_loss(x, weight, labels);
    });
  };
}

}  // namespace dryfit::training
