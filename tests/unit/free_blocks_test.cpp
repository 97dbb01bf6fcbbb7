#include "memory/free_blocks.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <map>

namespace dryfit {
namespace {

// Sizes that crowd a few bins, at both ends of the range.
Extent any_extent() {
  const auto below = [](int end) { return *rc::gen::resize(100, rc::gen::inRange(0, end)); };
  const Bytes base = *rc::gen::element<Bytes>(512, kMiB, 31 * kMiB, Bytes{1} << 61);
  return {base + Bytes{512} * below(4), static_cast<std::uint32_t>(below(3)), below(20)};
}

TEST(FreeBlocks, AgreeWithAnOrderedMap) {
  EXPECT_TRUE(rc::check([] {
    Blocks blocks;
    FreeBlocks free;
    std::map<Extent, BlockId> expected;
    for (int step = 0; step < 60; ++step) {
      const Extent extent = any_extent();
      const auto next = expected.lower_bound(extent);
      RC_ASSERT(free.first_from(blocks, extent) ==
                (next == expected.end() ? kNoBlock : next->second));
      if (next != expected.end() && (next->first == extent || step % 4 == 0)) {
        free.erase(blocks, next->second);
        expected.erase(next);
      } else {
        free.insert(blocks, expected[extent] = blocks.make(extent, 0, Block::State::Free));
      }
      RC_ASSERT(free.last(blocks) == (expected.empty() ? kNoBlock : expected.rbegin()->second));
    }
  }));
}

}  // namespace
}  // namespace dryfit
