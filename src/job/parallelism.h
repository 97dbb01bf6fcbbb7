#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "core/bytes.h"
#include "core/dtype.h"
#include "core/version.h"

namespace dryfit {

// One device, or several that need no buffers to keep their weights alike.
struct Replicated {};

struct Ddp {
  bool gradient_as_bucket_view = false;
  bool finds_unused_parameters = false;
};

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
  std::optional<DType> communication_dtype;  // none for the model's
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
  bool wrap_ends = false;        // the embedding and the head are units of their own
  bool wraps_embedding = false;  // these three, one by one
  bool wraps_head = false;
  bool wraps_adapters = false;
  bool autocasts = true;  // or only casts the weights and inputs of each unit
  bool casts = true;      // Accelerate's mixed precision, which from_pretrained's sharding lacks
  bool upcasts = true;    // the shards that are trained, where it casts
  std::optional<DType> reduce_dtype;  // none for that of the gathered weights
  bool offload = false;
  bool loads_on_one_rank = false;
  bool forward_prefetch = false;
  Prefetch backward_prefetch = Prefetch::Before;
};

// How many devices work on one batch together, and in what way.
struct Splitting {
  enum class Layers : std::uint8_t {
    Whole,
    ByHeads,   // attention's heads and the MLP's width
    Gathered,  // only the weights: each layer's output is joined again
  };

  std::int64_t context = 1;  // PyTorch's ring attention
  std::int64_t ulysses = 1;  // DeepSpeed's, which trades tokens for heads
  std::int64_t tensor = 1;
  bool ring_all_to_all = false;
  Layers layers = Layers::Whole;

  std::int64_t of_sequence() const { return context * ulysses; }
  std::int64_t ranks() const { return of_sequence() * tensor; }
};

// What a sequence's length must be a multiple of.
inline std::int64_t length_multiple(const Splitting& split) {
  return split.context > 1 ? 2 * split.context : split.ulysses;
}

struct Parallelism {
  std::int64_t ranks = 1;
  std::int64_t ranks_on_host = 1;
  std::optional<std::int64_t> rank;  // the one to plan, where it is not the fullest
  std::optional<Bytes> host_memory;
  std::variant<Replicated, Ddp, Zero, Fsdp> strategy;
  Splitting split;
  bool no_sync = true;  // gradients are reduced only in a step's last micro-batch

  // Those that read different batches.
  std::int64_t data_ranks() const { return ranks / split.ranks(); }
  // Those that hold the same layers, which ZeRO partitions among them.
  std::int64_t zero_ranks() const { return ranks / split.tensor; }
  template <typename Strategy>
  const Strategy* as() const {
    return std::get_if<Strategy>(&strategy);
  }
  bool shards_weights() const {
    return as<Fsdp>() != nullptr || (as<Zero>() != nullptr && as<Zero>()->stage == 3);
  }
};

}  // namespace dryfit
