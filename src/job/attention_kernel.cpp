// The rules of ATen/native/transformers/cuda/sdp_utils.cpp.

#include "job/attention_kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "job/releases.h"

namespace dryfit {
namespace {

bool flash_can_run(const SdpaCall& call) {
  if (call.capability < 80 || !is_half(call.dtype) || call.masked || call.head_dim > 256) {
    return false;
  }
  if (call.value_head_dim != call.head_dim || call.causal_across_lengths) return false;
  const bool small_shared_memory =
      call.capability == 86 || call.capability == 89 || call.capability >= 120;
  return !small_shared_memory || call.head_dim <= 192 || (call.head_dim > 224 && !call.dropout);
}

bool efficient_can_run(const SdpaCall& call) {
  if (call.dtype == DType::BFloat16 && call.capability < 80) return false;
  if (call.grouped && call.torch < torch_since::kGroupedEfficientAttention) return false;
  const bool tensor_cores = call.capability >= (is_half(call.dtype) ? 70 : 80);
  return !tensor_cores || (call.head_dim | call.value_head_dim) * size_of(call.dtype) % 16 == 0;
}

bool cudnn_can_run(const SdpaCall& call) {
  using Dims = std::pair<std::int64_t, std::int64_t>;
  const Dims dims = {call.head_dim, call.value_head_dim};
  const bool wide_heads = (dims == Dims(256, 256) || dims == Dims(192, 128)) &&
                          call.capability / 10 >= 9 && call.capability < 110;
  return call.capability >= 80 && is_half(call.dtype) && !call.dropout && !call.mask_needs_grad &&
         (dims.first | dims.second) % 8 == 0 &&
         (std::max(dims.first, dims.second) <= 128 || wide_heads);
}

}  // namespace

std::string_view name_of(AttentionKernel kernel) {
  static constexpr std::array<std::string_view, 4> kNames = {"flash", "efficient", "cudnn", "math"};
  return kNames.at(static_cast<std::size_t>(kernel));
}

bool can_run(AttentionKernel kernel, const SdpaCall& call) {
  if (call.strided) return kernel == AttentionKernel::Math;
  switch (kernel) {
    case AttentionKernel::Flash:
      return flash_can_run(call);
    case AttentionKernel::Efficient:
      return efficient_can_run(call);
    case AttentionKernel::Cudnn:
      return cudnn_can_run(call);
    case AttentionKernel::Math:
      break;
  }
  return true;
}

bool prefers_cudnn(Version torch, int capability) {
  return torch >= torch_since::kPrefersCudnnAttention && capability >= 90 && capability < 110;
}

AttentionKernel select_kernel(const SdpaCall& call) {
  if (call.strided) return AttentionKernel::Math;
  if (prefers_cudnn(call.torch, call.capability) && cudnn_can_run(call))
    return AttentionKernel::Cudnn;
  if (flash_can_run(call)) return AttentionKernel::Flash;
  return efficient_can_run(call) ? AttentionKernel::Efficient : AttentionKernel::Math;
}

}  // namespace dryfit
