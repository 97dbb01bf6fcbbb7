#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

#include "core/bytes.h"

namespace dryfit {

// The options of PyTorch's caching allocator that move device memory. Defaults are those of
// c10/core/AllocatorConfig.h.
struct AllocatorConfig {
  bool expandable_segments = false;
  // The segment that requests of 1 to 10 MiB share, and the page of a large expandable segment.
  Bytes large_segment = 20 * kMiB;
  // Blocks of this size or more are "oversize": never split, and kept from smaller requests.
  Bytes max_split = std::numeric_limits<Bytes>::max();
  // An oversize request takes a cached block only if it wastes less than this.
  Bytes max_non_split_rounding = 20 * kMiB;
  // Entry i is how many sizes there are between 2^i and 2^(i+1) MiB; 0 and 1 leave requests alone.
  // The first and last entries also serve what lies beyond them.
  std::array<std::int64_t, 16> roundup_divisions{};

  bool operator==(const AllocatorConfig&) const = default;
};

// Reads a value of PYTORCH_CUDA_ALLOC_CONF, in any case and with any spacing. Throws Error for an
// option that PyTorch would reject or that is not modelled.
AllocatorConfig parse_allocator_config(std::string_view text);

}  // namespace dryfit
