#pragma once

#include <compare>
#include <cstdint>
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
    BlockId id = spare_;
    if (id == kNoBlock) {
      id = static_cast<BlockId>(blocks_.size());
      blocks_.emplace_back();
    }
    Block& block = blocks_[id];
    spare_ = block.after;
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
    const Extent whole = blocks_[id].extent;
    const BlockId front =
        make({size, whole.segment, whole.offset}, blocks_[id].pool, blocks_[id].state);
    Block& rest = blocks_[id];
    rest.extent.size -= size;
    rest.extent.offset += size;
    blocks_[front].before = rest.before;
    blocks_[front].after = id;
    blocks_[rest.before].after = front;
    rest.before = front;
    return front;
  }

  // Grows `id` over one of its neighbours.
  void absorb(BlockId id, BlockId neighbour) {
    Block& block = blocks_[id];
    if (neighbour == block.before) block.extent.offset = blocks_[neighbour].extent.offset;
    block.extent.size += blocks_[neighbour].extent.size;
    remove(neighbour);
  }

 private:
  std::vector<Block> blocks_{1};
  BlockId spare_ = kNoBlock;  // removed blocks, chained through `after`
};

}  // namespace dryfit
