#include "run/skipped_rounds.h"

#include <gtest/gtest.h>

#include <functional>
#include <utility>

#include "memory/replay.h"

namespace dryfit {
namespace {

// Each round replaces a cache by a longer one, uses two temporaries, and keeps its scores.
struct Decoder {
  static constexpr Bytes kToken = 64 << 10;
  Trace trace;
  TensorId cache = make(kToken, "cat");

  TensorId next() const { return static_cast<TensorId>(trace.tensors.size()); }
  TensorId make(Bytes bytes, const char* op) {
    trace.events.push_back({next(), Event::Kind::Alloc});
    trace.tensors.push_back({.bytes = bytes, .op = op});
    trace.lines.push_back("");
    return next() - 1;
  }
  void drop(TensorId id) { trace.events.push_back({id, Event::Kind::Free}); }

  void round(int length) {
    make(2 * kMiB, "scores");
    drop(make(512, "norm"));
    drop(std::exchange(cache, make(length * kToken, "cat")));
    drop(make(4 * kToken * length, "repeat"));
  }

  // Rounds 2 to `last`, of which all but the first and the last two are skipped.
  SkippedRounds leap(
      int last, const std::function<void()>& meanwhile = [] {}) {
    SkippedRounds gap = {.count = last - 4, .early = next()};
    round(2);
    gap.stride = next();
    for (int skipped = 0; skipped < gap.count; ++skipped) make(2 * kMiB, "scores");
    meanwhile();
    drop(std::exchange(cache, make((last - 2) * kToken, "empty")));
    round(last - 1);
    gap.late = next();
    round(last);
    gap.end = next();
    return gap;
  }

  std::vector<std::pair<Event::Kind, Bytes>> sizes() const {
    std::vector<std::pair<Event::Kind, Bytes>> all;
    all.reserve(trace.events.size());
    for (const Event& event : trace.events)
      all.emplace_back(event.kind, trace.tensors[event.tensor].bytes);
    return all;
  }
};

Decoder token_by_token(int last) {
  Decoder decoder;
  for (int length = 2; length <= last; ++length) decoder.round(length);
  return decoder;
}

TEST(SkippedRounds, ComeBackEventForEvent) {
  Decoder decoder;
  const SkippedRounds gaps[] = {decoder.leap(300)};
  const Decoder oracle = token_by_token(300);
  EXPECT_LT(replay(decoder.trace, {}).peak_reserved, replay(oracle.trace, {}).peak_reserved / 2);
  EXPECT_EQ(restore_rounds(decoder.trace, gaps), 0);
  EXPECT_EQ(decoder.sizes(), oracle.sizes());
  EXPECT_EQ(replay(decoder.trace, {}).peak_reserved, replay(oracle.trace, {}).peak_reserved);
}

TEST(SkippedRounds, AreThinnedPastTheLimitAndKeepWhatPilesUp) {
  Decoder decoder;
  const SkippedRounds gaps[] = {decoder.leap(300)};
  EXPECT_EQ(restore_rounds(decoder.trace, gaps, 600), 0);
  const Decoder oracle = token_by_token(300);
  EXPECT_LT(decoder.trace.events.size(), oracle.trace.events.size() / 2);
  EXPECT_EQ(pack(decoder.trace).peak_allocated, pack(oracle.trace).peak_allocated);
}

TEST(SkippedRounds, KeepAFreeOfSomethingOlderAndThePlaceOfAPool) {
  Decoder decoder;
  const TensorId garbage = decoder.make(kMiB, "old");
  const SkippedRounds gaps[] = {decoder.leap(20, [&] { decoder.drop(garbage); })};
  decoder.trace.private_pools.push_back({decoder.trace.events.size(), kMiB});
  decoder.make(1, "graph");
  EXPECT_EQ(restore_rounds(decoder.trace, gaps), 0);
  EXPECT_NE(alive_at(decoder.trace, decoder.trace.events.size() - 1).front(), garbage);
  EXPECT_EQ(decoder.trace.private_pools[0].event, decoder.trace.events.size() - 1);
}

TEST(SkippedRounds, ThatDoNotRepeatAreLeftAndReported) {
  Decoder decoder;
  const SkippedRounds gaps[] = {decoder.leap(20, [&] { decoder.make(kMiB, "surprise"); })};
  const auto before = decoder.sizes();
  EXPECT_EQ(restore_rounds(decoder.trace, gaps), 20 * Decoder::kToken + 2 * kMiB);
  EXPECT_EQ(decoder.sizes(), before);
}

}  // namespace
}  // namespace dryfit
