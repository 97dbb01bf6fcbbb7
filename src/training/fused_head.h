#pragma once

// TRL's heads that go over the vocabulary in tiles, and make them again in backward.

#include "job/job.h"
#include "models/layers.h"

namespace dryfit::training {

// The hidden states that predict the last `each` tokens of every row, as one matrix.
sim::Tensor labelled_rows(const sim::Tensor& hidden, const sim::Tensor& labels, std::int64_t each);

// ChunkedLogProbFunction, for `each` tokens a text. A number stands for the few that it gives of
// each. TRL reads the head's weight and does not call the head,
// so ZeRO-3 gathers it for the whole of the model's forward and backward passes.
sim::Tensor through_fused_head(const Job& job, const models::Module& head,
                               const sim::Tensor& hidden, const sim::Tensor& labels,
                               std::int64_t each, LogProbs way = LogProbs::Tiled);

// ChunkedDivergenceFunction, likewise.
sim::Tensor tiled_divergence(const sim::Tensor& rows, const sim::Tensor& weight,
                             const sim::Tensor& teacher_rows, const sim::Tensor& teacher_weight);

}  // namespace dryfit::training
