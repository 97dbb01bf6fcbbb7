#pragma once

// The log-probabilities of a batch's labels, in each of the ways that TRL has had. A number stands
// for them: they are too small to count, but carry the graph.

#include "training/passes.h"

namespace dryfit::training {

sim::Tensor without_last_token(const sim::Tensor& logits);
sim::Tensor log_probabilities(const sim::Tensor& logits);
// torch.gather and _LogProbEntropyFunction alike keep the scores, and make a gradient of their
// size.
sim::Tensor at_labels(const sim::Tensor& scores);

// Through the fused head, for the last `tokens` of each text.
sim::Tensor fused_log_probs(const Runner& runner, const models::Batch& batch, std::int64_t tokens,
                            LogProbs way);

// trl.trainer.utils.selective_log_softmax.
sim::Tensor selective_log_softmax(const sim::Tensor& logits, LogProbs way);

// The weighted mean of two distributions, each given by its logarithms.
sim::Tensor log_of_mixture(const sim::Tensor& student, const sim::Tensor& teacher);

// entropy_from_logits, for the logs. The kernel gives the entropy at no cost.
void measure_entropy(const sim::Tensor& logits, LogProbs way);

}  // namespace dryfit::training
