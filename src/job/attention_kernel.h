#pragma once

#include <cstdint>
#include <string_view>

#include "core/dtype.h"
#include "core/version.h"

namespace dryfit {

enum class AttentionKernel : std::uint8_t { Flash, Efficient, Cudnn, Math };

std::string_view name_of(AttentionKernel kernel);

// What PyTorch's choice depends on, for a call of scaled_dot_product_attention in training.
struct SdpaCall {
  int capability = 0;
  Version torch;
  DType dtype = DType::Float32;
  std::int64_t head_dim = 0;
  bool masked = false;
  bool grouped = false;  // fewer key heads than query heads
  bool dropout = false;
  bool mask_needs_grad = false;
  std::int64_t value_head_dim = head_dim;
  bool causal_across_lengths = false;  // is_causal, with more or fewer keys than queries
  bool strided = false;                // an operand's last dimension is not contiguous
};

bool can_run(AttentionKernel kernel, const SdpaCall& call);
AttentionKernel select_kernel(const SdpaCall& call);

bool prefers_cudnn(Version torch, int capability);

}  // namespace dryfit
