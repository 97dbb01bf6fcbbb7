#pragma once

#include "job/attention_kernel.h"
#include "sim/tensor.h"

namespace dryfit::sim {

// What PyTorch's choice among its kernels goes by.
SdpaCall describe_sdpa(const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor& mask, bool causal, double dropout_probability);

// Query, key and value are [batch, heads, length, head_dim]; key and value may have fewer heads,
// and value heads of another size. `causal` counts only where there is no mask.
Tensor scaled_dot_product_attention(AttentionKernel kernel, const Tensor& query, const Tensor& key,
                                    const Tensor& value, const Tensor& mask, bool causal,
                                    double dropout_probability);

// The flash-attn package, of which SDPA's flash kernel is a copy. Its operands are
// [batch, length, heads, head_dim], or [tokens, heads, head_dim] for that many unpadded
// `sequences`.
Tensor flash_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       double dropout_probability, std::int64_t sequences = 0);

// Where `x` has fewer than `heads` along `dim`, room for its gradient from each of them.
Tensor grad_per_head(const Tensor& x, int dim, std::int64_t heads);

// Copies each of the heads of `x` so that it has `heads`.
Tensor repeat_heads(const Tensor& x, std::int64_t heads);

}  // namespace dryfit::sim
