#pragma once

// TRL's heads that go over the vocabulary in tiles, and make them again in backward.

#include "job/objective.h"
#include "sim/tensor.h"

namespace dryfit::training {

// The hidden states that predict the last `each` tokens of every row, as one matrix.
sim::Tensor labelled_rows(const sim::Tensor& hidden, const sim::Tensor& labels, std::int64_t each);

// ChunkedLogProbFunction. A number stands for the few that it gives of each row.
sim::Tensor tiled_log_probs(const sim::Tensor& rows, const sim::Tensor& weight,
                            LogProbs way = LogProbs::Tiled);

// ChunkedDivergenceFunction, likewise.
sim::Tensor tiled_divergence(const sim::Tensor& rows, const sim::Tensor& weight,
                             const sim::Tensor& teacher_rows, const sim::Tensor& teacher_weight);

}  // namespace dryfit::training
