#include "job/vllm.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "job/releases.h"

namespace dryfit {
namespace {

constexpr Bytes kVllmElement = 2;  // it loads an fp32 checkpoint in 16 bits too

// It reads the checkpoint itself, and quantises that only if TRL says so.
Bytes vllm_weights(const Job& job, std::int64_t elements, std::int64_t in_ends) {
  using enum StoredQuantisation::Method;
  const std::optional<StoredQuantisation>& stored = job.model.quantised;
  const bool is_told = job.trl >= trl_since::kQuantisesVllm && job.trl < trl_since::kFusedHead &&
                       is_four_bit(job.quantisation);
  if (!stored && !is_told) return elements * kVllmElement;
  const std::int64_t bits = !stored                                              ? 4
                            : stored->method == Fp8 || stored->method == Bnb8bit ? 8
                                                                                 : stored->bits;
  return in_ends * kVllmElement + (elements - in_ends) / 8 * bits;
}

Bytes cache_of_one_sequence(const ModelConfig& model, const Vllm& vllm) {
  const std::int64_t width =
      model.latent_width > 0
          ? model.latent_width
          : 2 * model.head_dim * std::max<std::int64_t>(model.kv_heads / vllm.ranks, 1);
  std::int64_t tokens = 0;
  for (const std::int64_t window : cache_windows(model))
    tokens += window > 0 ? std::min(window, vllm.max_length) : vllm.max_length;
  return checked_mul(tokens, width * kVllmElement);
}

// An estimate of profile_run's peak: an MLP beside the residual stream, or the sampler.
Bytes vllm_working_memory(const Job& job, const Vllm& vllm) {
  constexpr std::int64_t kBatchedTokens = 4096;  // as TRL asks
  constexpr Bytes kSamplerBytesPerScore = 32;
  const ModelConfig& model = job.model;
  const std::int64_t sequences =
      checked_mul(job.batch * job.objective.generation->micro_batches, vllm.ranks);
  const std::int64_t tokens = std::min(kBatchedTokens, checked_mul(sequences, vllm.max_length));
  const std::int64_t inner =
      (model.intermediate > 0 ? model.intermediate : 4 * model.hidden) / vllm.ranks;
  return std::max(kVllmElement * tokens * (3 * inner + 4 * model.hidden),
                  checked_mul(sequences, kSamplerBytesPerScore * model.vocab));
}

}  // namespace

VllmNeed vllm_need(const Job& job, std::int64_t elements, std::int64_t in_ends) {
  const Vllm& vllm = *job.objective.generation->vllm;
  return {
      .share = static_cast<Bytes>(std::ceil(vllm.share * static_cast<double>(job.device.capacity))),
      .weights = vllm_weights(job, elements, in_ends) / vllm.ranks,
      .sequence = cache_of_one_sequence(job.model, vllm),
      .working = vllm_working_memory(job, vllm),
      .max_length = vllm.max_length,
  };
}

std::optional<Doubt> vllm_refusal(const VllmNeed& need, Bytes capacity) {
  if (need.share >= need.enough()) return std::nullopt;
  const std::int64_t percent = need.least_share(capacity);
  return Doubt{
      "vllm_gpu_memory_utilization",
      fmt::format("vLLM {} refuse to start. Its share of {} must hold {} of weights, {} of KV "
                  "cache for one sequence of {} tokens, and about {} to work in. {}, or lower "
                  "max_model_len (TRL's vllm_max_model_length).",
                  need.share < need.weights + need.sequence ? "would" : "may",
                  format_bytes(need.share), format_bytes(need.weights), format_bytes(need.sequence),
                  need.max_length, format_bytes(need.working + kVllmAllowance),
                  percent < 100 ? fmt::format("Raise gpu_memory_utilization to {}",
                                              static_cast<double>(percent) / 100)
                                : "Split it across more cards")};
}

}  // namespace dryfit
