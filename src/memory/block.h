#pragma once

#include <compare>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/bytes.h"

namespace dryfit {

using BlockId = std::uint32_t;  // index into Blocks
inline constexpr BlockId kNoBlock = 0;

// A block's size and place, in the order in which PyTorch prefers free blocks: the smallest, then
// the one in the oldest segment, then the lowest. Releases that compare raw addresses in place of
// ages leave ties to the driver.
struct Extent {
  Bytes size = 0;
  std::uint32_t segment = 0;
  Bytes offset = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0 for a pointer
  std::strong_ordering operator<=>(const Extent&) const = default;
};

struct Block {
  enum class State : std::uint8_t { Absent, Used, Deferred, Free, Unmapped };

  Extent extent;
  BlockId before = kNoBlock;  // neighbours in the segment
  BlockId after = kNoBlock;
  BlockId left = kNoBlock;  // children in FreeBlocks
  BlockId right = kNoBlock;
  std::uint16_t pool = 0;
  State state = State::Absent;
  bool listed = false;  // this id is on the list that emptying the cache goes through
};

// Every block, linked to its neighbours. Entry kNoBlock is always Absent, so a neighbour can be
// inspected without asking whether there is one. Making a block invalidates references.
class Blocks {
 public:
  Block& operator[](BlockId id) { return blocks_[id]; }
  const Block& operator[](BlockId id) const { return blocks_[id]; }

  // A block with no neighbours.
  BlockId make(Extent extent, std::uint16_t pool, Block::State state) {
    const BlockId id = unused_id();
    Block& block = blocks_[id];
    block.extent = extent;
    block.before = block.after = kNoBlock;
    block.pool = pool;
    block.state = state;
    return id;
  }

  void remove(BlockId id) {
    Block& block = blocks_[id];
    blocks_[block.before].after = block.after;
    blocks_[block.after].before = block.before;
    block.state = Block::State::Absent;
    block.after = spare_;
    spare_ = id;
  }

  // Makes a new block of the first `size` bytes of `id`, which keeps the rest.
  BlockId split_front(BlockId id, Bytes size) {
    const BlockId front_id = unused_id();
    Block& front = blocks_[front_id];
    Block& rest = blocks_[id];
    front.extent = {size, rest.extent.segment, rest.extent.offset};
    front.before = rest.before;
    front.after = id;
    front.pool = rest.pool;
    front.state = rest.state;
    blocks_[rest.before].after = front_id;
    rest.before = front_id;
    rest.extent.size -= size;
    rest.extent.offset += size;
    return front_id;
  }

  // Grows `id` over one of its neighbours.
  void absorb(BlockId id, BlockId neighbour) {
    Block& block = blocks_[id];
    if (neighbour == block.before) block.extent.offset = blocks_[neighbour].extent.offset;
    block.extent.size += blocks_[neighbour].extent.size;
    remove(neighbour);
  }

 private:
  BlockId unused_id() {
    if (spare_ != kNoBlock) return std::exchange(spare_, blocks_[spare_].after);
    blocks_.emplace_back();
    return static_cast<BlockId>(blocks_.size() - 1);
  }

  std::vector<Block> blocks_{1};
  BlockId spare_ = kNoBlock;  // removed blocks, chained through `after`
};

}  // namespace dryfit
