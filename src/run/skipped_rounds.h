#pragma once

// Puts back the rounds of decoding that python/dryfit/run/decoding.py skipped. A cache that grows
// by one token at a time leaves holes that one long stride does not, and the replay has to see
// them.
//
// Each round repeats the events of the first whole round after the gap. Its sizes lie on the line
// between that round's and those of the last round before the gap.

#include <cstdint>
#include <span>

#include "trace/trace.h"

namespace dryfit {

// The births of four tensors bound three stretches: a round, the stride, and a round. The stride
// stands for `count` rounds, and ends with one more.
struct SkippedRounds {
  std::int64_t count = 0;
  TensorId early = 0, stride = 0, late = 0, end = 0;
};

// A trace gains about this many events at most. Beyond that the small pool's short-lived tensors
// are left out, and then all but every so many rounds.
inline constexpr std::int64_t kMostAddedEvents = 2'000'000;

// Gaps and ids must be in the order of allocation. Where rounds do not repeat each other, the
// stride stays. Returns the most bytes that such a round left alive, or 0 if there is none.
Bytes restore_rounds(Trace& trace, std::span<const SkippedRounds> gaps,
                     std::int64_t most_events = kMostAddedEvents);

}  // namespace dryfit
