#pragma once

// The unmapped blocks of one expandable segment, in order of offset.
//
// New pages go into the lowest run of free and unmapped blocks that has a gap in it and is long
// enough. So that a search need not visit every gap, gaps are kept in groups, and a group remembers
// the longest run it had when it was last searched in vain. A run can only grow beside one of its
// gaps, and that gap's group then forgets.

#include <limits>
#include <vector>

#include "memory/block.h"

namespace dryfit {

class Gaps {
 public:
  bool empty() const { return groups_.empty(); }
  void insert(const Blocks& blocks, BlockId gap);
  void erase(const Blocks& blocks, BlockId gap);
  // To be called when the free block beside `gap` has appeared or grown.
  void reconsider(const Blocks& blocks, BlockId gap);

  // The first block of the lowest run that holds `size`, or kNoBlock.
  BlockId find_room(const Blocks& blocks, Bytes size);

 private:
  static constexpr Bytes kUnknown = std::numeric_limits<Bytes>::max();

  struct Group {
    std::vector<BlockId> gaps;  // never empty
    Bytes longest_run = kUnknown;
  };

  std::vector<Group>::iterator group_for(const Blocks& blocks, BlockId gap);

  std::vector<Group> groups_;
};

}  // namespace dryfit
