#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "core/bytes.h"
#include "core/version.h"

namespace dryfit {

// One device, or several that each hold everything and need no buffers for it.
struct Replicated {};

struct Ddp {};

// DeepSpeed's zero_optimization. Sizes count elements.
struct Zero {
  Version deepspeed;
  int stage = 0;
  bool own_optimizer = false;  // its config names one, which takes the parameters as one group
  bool offload_optimizer = false;
  bool offload_parameters = false;
  bool pins_optimizer = false;
  bool pins_parameters = false;
  bool overlap = false;
  bool contiguous_gradients = true;
  bool reduce_scatter = true;
  bool fp32_gradients = false;
  std::int64_t reduce_bucket = 0;
  std::int64_t prefetch_bucket = 0;
  std::int64_t persistence_threshold = 0;
  std::int64_t max_live = 0;
  std::int64_t max_reuse_distance = 0;
  std::int64_t sub_group = 0;
};

struct Fsdp {
  enum class Prefetch : std::uint8_t { Before, After, None };

  int version = 1;
  std::int64_t shards = 1;
  bool reshard_after_forward = true;
  bool reshards_root = false;
  bool wrap_blocks = true;
  bool wrap_ends = false;  // the embedding and the head are units of their own
  bool autocasts = true;   // or only casts the weights and inputs of each unit
  bool offload = false;
  bool loads_on_one_rank = false;
  bool forward_prefetch = false;
  Prefetch backward_prefetch = Prefetch::Before;
};

struct Parallelism {
  std::int64_t ranks = 1;
  std::int64_t ranks_on_host = 1;
  std::optional<std::int64_t> rank;  // the one to plan, where it is not the fullest
  std::optional<Bytes> host_memory;
  std::variant<Replicated, Ddp, Zero, Fsdp> strategy;

  template <typename Strategy>
  const Strategy* as() const {
    return std::get_if<Strategy>(&strategy);
  }
  bool shards_weights() const {
    return as<Fsdp>() != nullptr || (as<Zero>() != nullptr && as<Zero>()->stage == 3);
  }
};

}  // namespace dryfit
