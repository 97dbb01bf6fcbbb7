#include "memory/replay.h"

#include "memory/caching_allocator.h"

namespace dryfit {
namespace {

constexpr int kMostCapacityPasses = 6;

// Replays the whole trace, raising the capacity whenever a request fails. Returns where it ended.
Bytes grown_capacity(const Trace& trace, const AllocatorConfig& config, Bytes capacity) {
  CachingAllocator allocator(config, capacity, trace.tensors.size());
  for (const Event& event : trace.events) {
    if (event.kind == Event::Kind::Alloc) {
      const TensorLabel& tensor = trace.tensors[event.tensor];
      while (tensor.bytes > 0 &&
             allocator.allocate(event.tensor, tensor.bytes, tensor.stream) == 0) {
        allocator.grow_capacity();
      }
    } else if (event.kind == Event::Kind::Free) {
      allocator.free(event.tensor);
    } else if (event.kind == Event::Kind::FreeDeferred) {
      allocator.defer_free(event.tensor);
    } else {
      allocator.empty_cache();
    }
  }
  return allocator.capacity();
}

}  // namespace

Replay replay(const Trace& trace, const AllocatorConfig& config, Bytes capacity) {
  CachingAllocator allocator(config, capacity, trace.tensors.size());
  Replay result;
  Bytes allocated = 0;
  std::array<Bytes, kCategoryCount> by_category{};
  for (std::size_t index = 0; index < trace.events.size(); ++index) {
    const Event event = trace.events[index];
    if (event.kind == Event::Kind::EmptyCache) {
      allocator.empty_cache();
      continue;
    }
    const TensorLabel& tensor = trace.tensors[event.tensor];
    Bytes change = 0;
    if (event.kind == Event::Kind::Free) {
      change = -allocator.free(event.tensor);
    } else if (event.kind == Event::Kind::FreeDeferred) {
      change = -allocator.defer_free(event.tensor);
    } else if (tensor.bytes > 0) {
      change = allocator.allocate(event.tensor, tensor.bytes, tensor.stream);
      if (change == 0) {
        result.oom = {index, allocator.segment_for(tensor.bytes), allocated, allocator.reserved()};
        break;
      }
    }
    allocated += change;
    by_category[static_cast<std::size_t>(tensor.category)] += change;
    if (allocated > result.peak_allocated) {
      result.peak_allocated = allocated;
      result.peak_event = index;
      result.allocated_at_peak = by_category;
    }
  }
  result.peak_reserved = allocator.peak_reserved();
  result.retries = allocator.retries();
  return result;
}

// A pass that starts from a larger capacity empties the cache later, and may fragment in another
// way. So only a pass that never had to grow proves its capacity.
Bytes smallest_capacity(const Trace& trace, const AllocatorConfig& config,
                        const Replay& unlimited) {
  Bytes capacity = unlimited.peak_allocated;
  for (int pass = 0; pass < kMostCapacityPasses && capacity < unlimited.peak_reserved; ++pass) {
    const Bytes grown = grown_capacity(trace, config, capacity);
    if (grown == capacity) return capacity;
    capacity = grown;
  }
  return unlimited.peak_reserved;
}

}  // namespace dryfit
