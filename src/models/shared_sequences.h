#pragma once

// Sequences of which each device holds a part.

#include <functional>

#include "job/job.h"
#include "sim/tensor.h"

namespace dryfit::models {

// Among how many devices, in the pass at hand. Ulysses is off in evaluation, and SFTTrainer's
// prediction_step leaves ring attention out.
std::int64_t sharing_a_sequence(const Job& job);

// This device's part of `length`. Ring attention takes two equal pieces, to even out the work.
std::int64_t local_length(const Job& job, std::int64_t length);

using CoreAttention = std::function<sim::Tensor(const sim::Tensor& query, const sim::Tensor& key,
                                                const sim::Tensor& value)>;

// DeepSpeed's UlyssesSPAttentionHF. Each of `ranks` gives away its tokens of the others' heads, and
// runs `core` on all tokens of its own. Operands are [batch, heads, length, head_dim], and results
// [batch, length, heads, head_dim].
sim::Tensor ulysses_attention(const sim::Tensor& query, const sim::Tensor& key,
                              const sim::Tensor& value, std::int64_t ranks,
                              const CoreAttention& core);

}  // namespace dryfit::models
