#include "memory/gaps.h"

#include <algorithm>

namespace dryfit {
namespace {

constexpr std::ptrdiff_t kLargestGroup = 128;

bool is_vacant(const Block& block) {
  return block.state == Block::State::Free || block.state == Block::State::Unmapped;
}

}  // namespace

void Gaps::insert(const Blocks& blocks, BlockId gap) {
  if (groups_.empty()) return groups_.push_back({{gap}});
  const auto group = group_for(blocks, gap);
  std::vector<BlockId>& gaps = group->gaps;
  const auto offset = [&](BlockId id) { return blocks[id].extent.offset; };
  gaps.insert(std::ranges::lower_bound(gaps, offset(gap), {}, offset), gap);
  group->longest_run = kUnknown;
  if (std::ssize(gaps) <= kLargestGroup) return;
  Group upper_half{{gaps.begin() + kLargestGroup / 2, gaps.end()}};
  gaps.resize(kLargestGroup / 2);
  groups_.insert(group + 1, std::move(upper_half));
}

void Gaps::erase(const Blocks& blocks, BlockId gap) {
  const auto group = group_for(blocks, gap);
  std::erase(group->gaps, gap);
  if (group->gaps.empty()) groups_.erase(group);
}

void Gaps::reconsider(const Blocks& blocks, BlockId gap) {
  group_for(blocks, gap)->longest_run = kUnknown;
}

BlockId Gaps::find_room(const Blocks& blocks, Bytes size) {
  Bytes run = 0;
  Bytes run_end = 0;
  for (Group& group : groups_) {
    if (group.longest_run < size) continue;
    Bytes longest = 0;
    for (const BlockId gap : group.gaps) {
      if (blocks[gap].extent.offset >= run_end) {
        BlockId start = gap;
        while (is_vacant(blocks[blocks[start].before])) start = blocks[start].before;
        run = 0;
        for (BlockId id = start; is_vacant(blocks[id]); id = blocks[id].after) {
          run += blocks[id].extent.size;
          if (run >= size) return start;
        }
        run_end = blocks[start].extent.offset + run;
      }
      longest = std::max(longest, run);
    }
    group.longest_run = longest;
  }
  return kNoBlock;
}

// The first group that reaches as far as `gap`, or else the last.
std::vector<Gaps::Group>::iterator Gaps::group_for(const Blocks& blocks, BlockId gap) {
  return std::partition_point(groups_.begin(), groups_.end() - 1, [&](const Group& group) {
    return blocks[group.gaps.back()].extent.offset < blocks[gap].extent.offset;
  });
}

}  // namespace dryfit
