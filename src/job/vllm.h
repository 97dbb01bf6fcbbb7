#pragma once

// What vLLM 0.33 needs of its share of a card, by `determine_available_memory`.

#include <optional>

#include "core/doubt.h"
#include "job/job.h"

namespace dryfit {

// What vLLM may hold beyond its share, or while it sleeps: CUDA graphs, kernels' workspaces and
// NCCL's buffers. A rule of thumb.
inline constexpr Bytes kVllmAllowance = kGiB;

// On one card.
struct VllmNeed {
  Bytes share = 0;
  Bytes weights = 0;
  Bytes sequence = 0;  // the KV cache of one, of `max_length` tokens
  Bytes working = 0;
  std::int64_t max_length = 0;

  Bytes enough() const { return weights + sequence + working + kVllmAllowance; }
  // In hundredths of the card.
  std::int64_t least_share(Bytes capacity) const { return ceil_div(100 * enough(), capacity); }
};

inline bool has_vllm_on_card(const Job& job) {
  const std::optional<Rollouts>& generation = job.objective.generation;
  return generation && generation->vllm && !generation->vllm->on_server;
}

// `elements` are those of the model's weights, of which `in_ends` are the embeddings' and the
// head's.
VllmNeed vllm_need(const Job& job, std::int64_t elements, std::int64_t in_ends);

// If the share may not be enough.
std::optional<Doubt> vllm_refusal(const VllmNeed& need, Bytes capacity);

}  // namespace dryfit
