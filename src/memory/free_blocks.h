#pragma once

// The free blocks of one pool, ordered by Extent.
//
// Sizes fall into bins, 16 to each power of two, and a bitmap finds the next bin that holds any.
// Most bins hold one block or none, so most operations touch one block. A crowded bin is a splay
// tree: training frees and retakes equal blocks in order, which a splay tree does in constant time,
// and no order of events costs more than a logarithm each.

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <utility>

#include "memory/block.h"

namespace dryfit {

class FreeBlocks {
 public:
  void insert(Blocks& blocks, BlockId id) {
    Block& block = blocks[id];
    const std::size_t bin = bin_of(block.extent.size);
    block.left = block.right = kNoBlock;
    if (roots_[bin] == kNoBlock) {
      occupied_[bin / kWordBits] |= bit(bin);
    } else {
      const BlockId nearest = splay(blocks, roots_[bin], block.extent);
      if (block.extent < blocks[nearest].extent) {
        block.left = std::exchange(blocks[nearest].left, kNoBlock);
        block.right = nearest;
      } else {
        block.right = std::exchange(blocks[nearest].right, kNoBlock);
        block.left = nearest;
      }
    }
    roots_[bin] = id;
  }

  void erase(Blocks& blocks, BlockId id) {
    const Block& block = blocks[id];
    const std::size_t bin = bin_of(block.extent.size);
    BlockId& root = roots_[bin];
    if (root != id) splay(blocks, root, block.extent);
    if (block.left == kNoBlock) {
      root = block.right;
      if (root == kNoBlock) occupied_[bin / kWordBits] &= ~bit(bin);
    } else {
      root = splay(blocks, block.left, block.extent);
      blocks[root].right = block.right;
    }
  }

  // The first block that is not before `least`, or kNoBlock.
  BlockId first_from(Blocks& blocks, const Extent& least) {
    std::size_t bin = bin_of(least.size);
    if (BlockId& root = roots_[bin]; root != kNoBlock) {
      root = splay(blocks, root, least);
      if (blocks[root].extent >= least) return root;
      if (BlockId& right = blocks[root].right; right != kNoBlock) {
        return right = splay(blocks, right, least);
      }
    }
    std::size_t word = ++bin / kWordBits;
    std::uint64_t bins = occupied_[word] & ~(bit(bin) - 1);
    while (bins == 0) {
      if (++word == occupied_.size()) return kNoBlock;
      bins = occupied_[word];
    }
    BlockId& root = roots_[word * kWordBits + std::countr_zero(bins)];
    if (blocks[root].left != kNoBlock) root = splay(blocks, root, least);
    return root;
  }

  BlockId last(Blocks& blocks) {
    for (std::size_t word = occupied_.size(); word-- > 0;) {
      if (occupied_[word] == 0) continue;
      BlockId& root = roots_[word * kWordBits + std::bit_width(occupied_[word]) - 1];
      return root = splay(blocks, root, {std::numeric_limits<Bytes>::max()});
    }
    return kNoBlock;
  }

 private:
  static constexpr std::size_t kWordBits = 64;
  static constexpr int kStepBits = 4;
  static constexpr std::size_t kBins = kWordBits << kStepBits;

  static std::uint64_t bit(std::size_t bin) { return std::uint64_t{1} << (bin % kWordBits); }

  // A double starts with its exponent and its leading digits, in the order of its value.
  static std::size_t bin_of(Bytes size) {
    constexpr int kDroppedBits = std::numeric_limits<double>::digits - 1 - kStepBits;
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(size));
    return (bits - std::bit_cast<std::uint64_t>(1.0)) >> kDroppedBits;
  }

  // Returns the tree's new root: the block at `key`, or else one next to it in order.
  static BlockId splay(Blocks& blocks, BlockId root, const Extent& key) {
    if (blocks[root].left == kNoBlock && blocks[root].right == kNoBlock) return root;
    return splay_branches(blocks, root, key);
  }
  static BlockId splay_branches(Blocks& blocks, BlockId root, const Extent& key);

  std::array<BlockId, kBins> roots_{};
  std::array<std::uint64_t, kBins / kWordBits> occupied_{};
};

}  // namespace dryfit
