#pragma once

#include <optional>

#include "job/attention_kernel.h"
#include "sim/tensor.h"

namespace dryfit::sim {

struct Ring {
  std::int64_t size = 1;
  std::optional<std::int64_t> rank;  // none for the most that any rank needs
  bool all_to_all = false;           // or all keys and values are gathered at once
};

// Causal SDPA inside PyTorch's context_parallel. The operands are this rank's tokens, as
// [batch, heads, length, head_dim] with an even length.
Tensor ring_attention(AttentionKernel kernel, const Tensor& query, const Tensor& key,
                      const Tensor& value, const Ring& ring);

}  // namespace dryfit::sim
