#include "trace/cycles.h"

#include <gtest/gtest.h>

#include "memory/replay.h"

namespace dryfit {
namespace {

// A step makes a tensor while the last step's is alive, and a larger temporary after freeing that.
Trace steps_that_hand_over(std::int64_t repeats) {
  using enum Event::Kind;
  Trace trace;
  trace.tensors = {{.bytes = 20 * kMiB}, {.bytes = 20 * kMiB}, {.bytes = 40 * kMiB}};
  trace.events = {{0, Alloc}, {1, Alloc}, {0, Free}, {2, Alloc}, {2, Free}};
  close_cycle(trace, 1, repeats, 1);
  return trace;
}

TEST(Cycles, PairWhatARoundLeavesWithWhatItFrees) {
  const Trace trace = steps_that_hand_over(0);
  ASSERT_EQ(trace.cycles.at(0).handovers.size(), 1);
  EXPECT_EQ(trace.cycles[0].handovers[0].from, 1);
  EXPECT_EQ(trace.cycles[0].handovers[0].to, 0);
}

TEST(Cycles, FurtherRoundsLeakNothing) {
  const Replay result = replay(steps_that_hand_over(1000), {});
  EXPECT_EQ(result.peak_allocated, 60 * kMiB);
  EXPECT_EQ(result.peak_reserved, 80 * kMiB);
}

TEST(Cycles, ARoundThatLeaksIsAnInternalError) {
  Trace trace;
  trace.tensors = {{.bytes = kMiB}};
  trace.events = {{0, Event::Kind::Alloc}};
  EXPECT_FALSE(close_cycle(trace, 0, 1, 1));
  EXPECT_TRUE(trace.cycles.empty());
}

}  // namespace
}  // namespace dryfit
