#include "memory/caching_allocator.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/checked.h"

namespace dryfit {
namespace {

using State = Block::State;

// From c10/core/AllocatorConfig.h.
constexpr Bytes kSmallestWithOwnSegment = 10 * kMiB;
constexpr Bytes kSegmentUnit = 2 * kMiB;

// Bounds what is reserved, and offsets in an expandable segment, so that neither overflows.
constexpr Bytes kAddressSpace = 4 * kLargestTotal;

bool is_large(std::uint16_t pool) { return pool % 2 == 1; }
bool is_whole_segment(const Block& block) {
  return block.before == kNoBlock && block.after == kNoBlock;
}
int floor_log2(Bytes bytes) { return 63 - std::countl_zero(static_cast<std::uint64_t>(bytes)); }

}  // namespace

CachingAllocator::CachingAllocator(const AllocatorConfig& config, Bytes capacity,
                                   std::size_t tensors)
    : config_(config),
      rounds_to_divisions_(std::ranges::max(config.roundup_divisions) > 1),
      capacity_(capacity),
      pools_(2),
      block_of_(tensors, kNoBlock) {}

// Nearly every event is a cached allocation or a free, so both are compiled without calls.
[[gnu::flatten]] Bytes CachingAllocator::allocate(TensorId tensor, Bytes bytes, StreamId stream) {
  const Bytes size = round_request(bytes);
  const auto pool = static_cast<PoolId>(2 * stream + (size > kLargestSmallRequest ? 1 : 0));
  if (stream != 0 && pool >= pools_.size()) pools_.resize(pool + 1);

  BlockId id = take_cached(pool, size);
  if (id == kNoBlock) id = take_from_device(pool, size);
  if (id == kNoBlock) return 0;

  const Bytes spare = blocks_[id].extent.size - size;
  const bool splits = is_large(pool) && !config_.expandable_segments
                          ? spare > kLargestSmallRequest && size < config_.max_split
                          : spare >= kBlockUnit;
  if (splits) {
    const BlockId rest = std::exchange(id, blocks_.split_front(id, size));
    pools_[pool].free.insert(blocks_, rest);
  }
  blocks_[id].state = State::Used;
  block_of_[tensor] = id;
  return blocks_[id].extent.size;
}

[[gnu::flatten]] Bytes CachingAllocator::free(TensorId tensor) {
  const BlockId id = std::exchange(block_of_[tensor], kNoBlock);
  if (id == kNoBlock) return 0;
  const Bytes counted = blocks_[id].state == State::Used ? blocks_[id].extent.size : 0;
  cache(id);
  return counted;
}

Bytes CachingAllocator::defer_free(TensorId tensor) {
  Block& block = blocks_[block_of_[tensor]];
  if (block.state != State::Used) return 0;
  block.state = State::Deferred;
  deferred_.push_back(tensor);
  return block.extent.size;
}

void CachingAllocator::empty_cache() {
  for (const TensorId tensor : deferred_) {
    if (blocks_[block_of_[tensor]].state == State::Deferred) free(tensor);
  }
  deferred_.clear();

  for (const BlockId id : releasable_) {
    blocks_[id].listed = false;
    if (blocks_[id].state != State::Free) continue;
    if (config_.expandable_segments) {
      unmap_pages(id);
    } else if (is_whole_segment(blocks_[id])) {
      release_segment(id);
    }
  }
  releasable_.clear();
}

bool CachingAllocator::change_private_pools(Bytes bytes) {
  constexpr PoolId kNotLarge = 0;
  return reserve(kNotLarge, bytes);
}

Bytes CachingAllocator::segment_for(Bytes bytes) const {
  const Bytes size = round_request(bytes);
  if (size <= kLargestSmallRequest) return kSmallSegment;
  if (size < kSmallestWithOwnSegment) return config_.large_segment;
  return round_up(size, kSegmentUnit);
}

Bytes CachingAllocator::largest_hole() {
  Bytes largest = 0;
  for (Pool& pool : pools_) {
    if (const BlockId id = pool.free.last(blocks_); id != kNoBlock)
      largest = std::max(largest, blocks_[id].extent.size);
  }
  return largest;
}

// Rounding a rounded size changes nothing.
Bytes CachingAllocator::round_request(Bytes bytes) const {
  if (bytes > kLargestTensor) throw_too_large();
  Bytes unit = kBlockUnit;
  if (rounds_to_divisions_) {
    const int exponent = floor_log2(bytes);
    const int last = static_cast<int>(config_.roundup_divisions.size()) - 1;
    const std::int64_t divisions =
        config_.roundup_divisions[std::clamp(exponent - floor_log2(kMiB), 0, last)];
    if (divisions > 1) unit = std::max(unit, (Bytes{1} << exponent) >> floor_log2(divisions));
  }
  return (bytes + unit - 1) & -unit;
}

Bytes CachingAllocator::page_size(PoolId pool) const {
  return is_large(pool) ? config_.large_segment : kSmallSegment;
}

BlockId CachingAllocator::take_cached(PoolId pool, Bytes size) {
  FreeBlocks& free = pools_[pool].free;
  BlockId id = free.first_from(blocks_, {size});
  if (id == kNoBlock) return kNoBlock;
  if (config_.expandable_segments) id = prefer_enclosed(free, id);
  const Bytes too_large =
      size < config_.max_split ? config_.max_split : size + config_.max_non_split_rounding;
  if (blocks_[id].extent.size >= too_large) return kNoBlock;
  free.erase(blocks_, id);
  return id;
}

void CachingAllocator::cache(BlockId id) {
  Block& block = blocks_[id];
  FreeBlocks& free = pools_[block.pool].free;
  const auto merge = [&](BlockId neighbour) {
    if (blocks_[neighbour].state != State::Free) return;
    free.erase(blocks_, neighbour);
    blocks_.absorb(id, neighbour);
  };
  merge(block.before);
  merge(block.after);
  if (config_.expandable_segments) {
    Gaps& gaps = pools_[block.pool].gaps;
    if (blocks_[block.before].state == State::Unmapped) gaps.reconsider(blocks_, block.before);
    if (blocks_[block.after].state == State::Unmapped) gaps.reconsider(blocks_, block.after);
  }
  block.state = State::Free;
  free.insert(blocks_, id);
  if (!block.listed && (config_.expandable_segments || is_whole_segment(block))) {
    block.listed = true;
    releasable_.push_back(id);
  }
}

// Segments.

[[gnu::noinline]] BlockId CachingAllocator::take_from_device(PoolId pool, Bytes size) {
  const auto attempt = [&] {
    return config_.expandable_segments ? expand(pool, size) : add_segment(pool, size);
  };
  BlockId id = attempt();
  if (id == kNoBlock && release_oversize(pool, size)) id = attempt();
  if (id != kNoBlock) return id;
  ++retries_;
  empty_cache();
  return attempt();
}

bool CachingAllocator::reserve(PoolId pool, Bytes bytes) {
  const Bytes total = reserved_ + bytes;
  if (total > kAddressSpace) throw_too_large();
  if (total > capacity_) {
    refused_total_ = total;
    return false;
  }
  count_reserved(pool, bytes);
  peak_reserved_ = std::max(peak_reserved_, total);
  return true;
}

void CachingAllocator::count_reserved(PoolId pool, Bytes change) {
  reserved_ += change;
  if (is_large(pool)) reserved_for_large_ += change;
}

BlockId CachingAllocator::add_segment(PoolId pool, Bytes size) {
  const Bytes segment = segment_for(size);
  if (!reserve(pool, segment)) return kNoBlock;
  return blocks_.make({segment, segments_made_++, 0}, pool, State::Free);
}

// Gives back one oversize block that covers the request, or else the largest until they do.
// Oversize blocks are whole segments, because nothing splits them.
bool CachingAllocator::release_oversize(PoolId pool, Bytes size) {
  if (config_.expandable_segments || config_.max_split > peak_reserved_) return false;
  FreeBlocks& free = pools_[pool].free;
  const Bytes wanted = std::max(size, config_.max_split);
  if (const BlockId id = free.first_from(blocks_, {wanted}); id != kNoBlock) {
    release_segment(id);
    return true;
  }
  const Bytes goal = reserved_ - wanted;
  while (reserved_ > goal) {
    const BlockId largest = free.last(blocks_);
    if (blocks_[largest].extent.size < config_.max_split) return false;
    release_segment(largest);
  }
  return true;
}

void CachingAllocator::release_segment(BlockId id) {
  pools_[blocks_[id].pool].free.erase(blocks_, id);
  count_reserved(blocks_[id].pool, -blocks_[id].extent.size);
  blocks_.remove(id);
}

// Expandable segments.

// A free block just before a gap could grow into it, so it is measured with the gap. PyTorch moves
// on to the next block in order for as long as that measure falls.
BlockId CachingAllocator::prefer_enclosed(FreeBlocks& free, BlockId id) {
  const auto reach = [&](BlockId block) {
    const Block& after = blocks_[blocks_[block].after];
    return blocks_[block].extent.size + (after.state == State::Unmapped ? after.extent.size : 0);
  };
  while (reach(id) > blocks_[id].extent.size) {
    Extent beyond = blocks_[id].extent;
    ++beyond.offset;
    const BlockId next = free.first_from(blocks_, beyond);
    if (next == kNoBlock || reach(next) >= reach(id)) break;
    id = next;
  }
  return id;
}

// Pages mapped before the device refuses the rest stay cached.
BlockId CachingAllocator::expand(PoolId pool, Bytes size) {
  Gaps& gaps = pools_[pool].gaps;
  if (gaps.empty()) gaps.insert(blocks_, blocks_.make({kAddressSpace}, pool, State::Unmapped));
  BlockId id = gaps.find_room(blocks_, size);
  if (id == kNoBlock) throw_too_large();
  if (blocks_[id].state == State::Unmapped) id = map_pages(id, size);
  while (id != kNoBlock && blocks_[id].extent.size < size) {
    id = map_pages(blocks_[id].after, size - blocks_[id].extent.size);
  }
  if (id != kNoBlock) pools_[pool].free.erase(blocks_, id);
  return id;
}

// Maps up to `size` bytes at the start of a gap. Returns the free block they become part of.
BlockId CachingAllocator::map_pages(BlockId gap, Bytes size) {
  const PoolId pool = blocks_[gap].pool;
  const Bytes mapped = std::min(round_up(size, page_size(pool)), blocks_[gap].extent.size);
  if (!reserve(pool, mapped)) return kNoBlock;
  BlockId id = gap;
  if (mapped < blocks_[gap].extent.size) {
    id = blocks_.split_front(gap, mapped);
  } else {
    if (blocks_[gap].after == kNoBlock) throw_too_large();
    pools_[pool].gaps.erase(blocks_, gap);
  }
  cache(id);
  return id;
}

// Unmaps the pages that lie wholly inside a free block.
void CachingAllocator::unmap_pages(BlockId id) {
  const Extent extent = blocks_[id].extent;
  Pool& pool = pools_[blocks_[id].pool];
  const Bytes page = page_size(blocks_[id].pool);
  if (extent.size < page) return;
  const Bytes head = round_up(extent.offset, page) - extent.offset;
  const Bytes pages = (extent.size - head) / page * page;
  if (pages == 0) return;

  count_reserved(blocks_[id].pool, -pages);
  pool.free.erase(blocks_, id);
  if (head > 0) pool.free.insert(blocks_, blocks_.split_front(id, head));
  BlockId gap = id;
  if (head + pages < extent.size) {
    gap = blocks_.split_front(id, pages);
    pool.free.insert(blocks_, id);
  }
  blocks_[gap].state = State::Unmapped;
  for (const BlockId neighbour : {blocks_[gap].before, blocks_[gap].after}) {
    if (blocks_[neighbour].state != State::Unmapped) continue;
    pool.gaps.erase(blocks_, neighbour);
    blocks_.absorb(gap, neighbour);
  }
  pool.gaps.insert(blocks_, gap);
}

}  // namespace dryfit
