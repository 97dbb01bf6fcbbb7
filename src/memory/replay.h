#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <optional>

#include "core/bytes.h"
#include "memory/allocator_config.h"
#include "trace/trace.h"

namespace dryfit {

struct OutOfMemory {
  std::size_t event = 0;
  Bytes requested = 0;  // what PyTorch "tried to allocate": the segment, not the tensor
  Bytes allocated = 0;
  Bytes reserved = 0;  // after the cache was emptied for the last try
  int step = 0;
};

struct Replay {
  Bytes peak_allocated = 0;    // torch.cuda.max_memory_allocated
  Bytes peak_reserved = 0;     // torch.cuda.max_memory_reserved
  std::size_t peak_event = 0;  // the Alloc that first reaches peak_allocated
  std::array<Bytes, kCategoryCount> allocated_at_peak{};  // sums to peak_allocated
  int retries = 0;  // times the cache was emptied to make room: PyTorch's num_alloc_retries

  std::optional<OutOfMemory> oom;
};

inline constexpr Bytes kUnlimited = std::numeric_limits<Bytes>::max();

// Runs a trace through PyTorch's CUDA caching allocator, up to the first request that fails.
// `capacity` is what cudaMalloc can hand out.
Replay replay(const Trace& trace, const AllocatorConfig& config, Bytes capacity = kUnlimited);

// For runtimes that lay memory out themselves, or defragment it: nothing is lost between tensors,
// and CUDA's workspaces are left out. It goes on to the end past `capacity`.
Replay pack(const Trace& trace, Bytes capacity = kUnlimited);

// A capacity near the least at which replay() succeeds; that it does is checked. A slightly larger
// one can still fail, because the cache is then emptied at other moments. Every capacity from
// `unlimited.peak_reserved` up succeeds.
Bytes smallest_capacity(const Trace& trace, const AllocatorConfig& config, const Replay& unlimited);

}  // namespace dryfit
