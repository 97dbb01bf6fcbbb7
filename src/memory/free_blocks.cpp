#include "memory/free_blocks.h"

namespace dryfit {

// Sleator and Tarjan's top-down splay. The blocks passed on the way down gather in two trees, those
// before the key and those after it, which become the new root's children.
BlockId FreeBlocks::splay_branches(Blocks& blocks, BlockId root, const Extent& key) {
  BlockId earlier = kNoBlock;
  BlockId later = kNoBlock;
  BlockId* earlier_end = &earlier;
  BlockId* later_start = &later;
  while (true) {
    const std::strong_ordering order = key <=> blocks[root].extent;
    if (std::is_lt(order) && blocks[root].left != kNoBlock) {
      if (const BlockId child = blocks[root].left; key < blocks[child].extent) {
        blocks[root].left = std::exchange(blocks[child].right, root);
        root = child;
        if (blocks[root].left == kNoBlock) break;
      }
      *later_start = root;
      later_start = &blocks[root].left;
      root = *later_start;
    } else if (std::is_gt(order) && blocks[root].right != kNoBlock) {
      if (const BlockId child = blocks[root].right; key > blocks[child].extent) {
        blocks[root].right = std::exchange(blocks[child].left, root);
        root = child;
        if (blocks[root].right == kNoBlock) break;
      }
      *earlier_end = root;
      earlier_end = &blocks[root].right;
      root = *earlier_end;
    } else {
      break;
    }
  }
  *earlier_end = blocks[root].left;
  *later_start = blocks[root].right;
  blocks[root].left = earlier;
  blocks[root].right = later;
  return root;
}

}  // namespace dryfit
