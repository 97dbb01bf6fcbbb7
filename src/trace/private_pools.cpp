// Every release of PyTorch says which of its final segments are private, and only newer ones say
// it of each entry. So the history is walked backwards from those segments, and entries are known
// by their addresses. An older release's pool that was both made and released in the history looks
// like any other stream's.

#include "trace/private_pools.h"

#include "core/checked.h"

namespace dryfit {
namespace {

class AddressRanges {
 public:
  bool contains(std::int64_t address) const {
    const auto after = ends_.upper_bound(address);
    return after != ends_.begin() && address < std::prev(after)->second;
  }

  void add(std::int64_t begin, Bytes size) {
    if (begin >= 0 && begin <= kLargestTotal && size > 0) ends_[begin] = begin + size;
  }

  // `begin` is in a range. Pages that were mapped together may have been unmapped apart.
  void remove(std::int64_t begin, Bytes size) {
    const std::int64_t end = begin + size;
    auto range = std::prev(ends_.upper_bound(begin));
    while (range != ends_.end() && range->first < end) {
      const auto [first, last] = *range;
      range = ends_.erase(range);
      if (first < begin) ends_[first] = begin;
      if (last > end) ends_[end] = last;
    }
  }

  Bytes total() const {
    Bytes sum = 0;
    for (const auto& [begin, end] : ends_) sum = std::min(sum + (end - begin), kLargestTotal);
    return sum;
  }

 private:
  std::map<std::int64_t, std::int64_t> ends_;  // by beginning
};

}  // namespace

Bytes mark_private_pools(SnapshotRecord::Device& device) {
  using Action = SnapshotRecord::Action;
  AddressRanges ranges;
  for (const auto& [address, size] : device.private_segments) ranges.add(address, size);
  for (auto& block : device.blocks) block.in_private_pool = ranges.contains(block.address);
  for (auto entry = device.history.rbegin(); entry != device.history.rend(); ++entry) {
    if (entry->action == Action::Release) {
      if (entry->in_private_pool) ranges.add(entry->address, entry->size);
      continue;
    }
    entry->in_private_pool = ranges.contains(entry->address);
    if (entry->in_private_pool && entry->action == Action::Reserve)
      ranges.remove(entry->address, entry->size);
  }
  return ranges.total();
}

}  // namespace dryfit
