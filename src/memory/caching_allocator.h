#pragma once

// A model of PyTorch's CUDA caching allocator (c10/cuda/CUDACachingAllocator.cpp).
//
// - A request is rounded up, and served from its stream's small pool (up to 1 MiB) or large pool.
// - It takes the best-fitting free block, which is split if enough would be left over. A freed
//   block merges with free neighbours and stays cached.
// - When no block fits, the pool gets a new segment from the device. With expandable segments a
//   pool has one range of addresses instead, and maps pages in the lowest gap that is long enough.
// - When the device is full, cached oversize blocks go back first. Failing that, the allocator
//   waits for deferred frees, gives back every idle segment or page, and tries once more.
// - A private pool's segments are given from outside. They never go back, and nothing is released
//   to make room for them, since a graph that is being captured forbids it.
//
// One difference: an expandable segment here never runs out of addresses. PyTorch starts another
// after 9/8 of the card's size.

#include <cstdint>
#include <utility>
#include <vector>

#include "memory/allocator_config.h"
#include "memory/block.h"
#include "memory/free_blocks.h"
#include "memory/gaps.h"
#include "trace/trace.h"

namespace dryfit {

// From c10/core/AllocatorConfig.h.
inline constexpr Bytes kBlockUnit = 512;
inline constexpr Bytes kLargestSmallRequest = 1 * kMiB;
inline constexpr Bytes kSmallSegment = 2 * kMiB;

class CachingAllocator {
 public:
  // Tensor ids are below `tensors`. `capacity` is what the device can hand out.
  CachingAllocator(const AllocatorConfig& config, Bytes capacity, std::size_t tensors);

  // Returns the size of the tensor's block, or 0 if the device is out of memory. `bytes` > 0.
  Bytes allocate(TensorId tensor, Bytes bytes, StreamId stream);
  // Both return the bytes that stop counting as allocated.
  Bytes free(TensorId tensor);
  Bytes defer_free(TensorId tensor);
  void empty_cache();
  // Negative to release. Returns false if the device is out of memory.
  bool change_private_pools(Bytes bytes);
  void rename(TensorId from, TensorId to) {
    block_of_[to] = std::exchange(block_of_[from], kNoBlock);
  }

  Bytes round_request(Bytes bytes) const;
  // What PyTorch's out-of-memory message says it tried to allocate for a tensor of this size.
  Bytes segment_for(Bytes bytes) const;
  // Raises the capacity just enough for the device to grant what it last refused.
  void grow_capacity() { capacity_ = refused_total_; }

  // The largest free block of any pool.
  Bytes largest_hole();

  Bytes capacity() const { return capacity_; }
  Bytes reserved() const { return reserved_; }
  Bytes reserved_for_large() const { return reserved_for_large_; }
  Bytes peak_reserved() const { return peak_reserved_; }
  int retries() const { return retries_; }

 private:
  using PoolId = std::uint16_t;  // twice the stream, plus 1 for its large pool

  struct Pool {
    FreeBlocks free;
    Gaps gaps;
  };

  Bytes page_size(PoolId pool) const;
  BlockId take_cached(PoolId pool, Bytes size);
  void cache(BlockId id);

  BlockId take_from_device(PoolId pool, Bytes size);
  bool reserve(PoolId pool, Bytes bytes);
  void count_reserved(PoolId pool, Bytes change);
  BlockId add_segment(PoolId pool, Bytes size);
  bool release_oversize(PoolId pool, Bytes size);
  void release_segment(BlockId id);

  BlockId prefer_enclosed(FreeBlocks& free, BlockId id);
  BlockId expand(PoolId pool, Bytes size);
  BlockId map_pages(BlockId gap, Bytes size);
  void unmap_pages(BlockId id);

  AllocatorConfig config_;
  bool rounds_to_divisions_;
  Bytes capacity_;
  Bytes reserved_ = 0;
  Bytes reserved_for_large_ = 0;
  Bytes peak_reserved_ = 0;
  Bytes refused_total_ = 0;
  int retries_ = 0;
  std::uint32_t segments_made_ = 0;
  Blocks blocks_;
  std::vector<Pool> pools_;
  std::vector<BlockId> block_of_;  // by tensor
  // These two may hold stale entries. They spare emptying the cache a visit to every block.
  std::vector<TensorId> deferred_;
  std::vector<BlockId> releasable_;
};

}  // namespace dryfit
