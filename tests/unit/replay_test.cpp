#include "memory/replay.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <numeric>
#include <random>

#include "core/error.h"
#include "memory/caching_allocator.h"

namespace dryfit {
namespace {

constexpr const char* kExpandable = "expandable_segments:True";

struct Script {
  Trace trace;

  TensorId alloc(Bytes bytes, StreamId stream = 0, Category category = Category::Unknown) {
    trace.tensors.push_back({.bytes = bytes, .category = category, .stream = stream});
    const auto tensor = static_cast<TensorId>(trace.tensors.size() - 1);
    trace.events.push_back({tensor, Event::Kind::Alloc});
    return tensor;
  }
  void free(TensorId tensor) { trace.events.push_back({tensor, Event::Kind::Free}); }
  void defer(TensorId tensor) { trace.events.push_back({tensor, Event::Kind::FreeDeferred}); }
  void empty_cache() { trace.events.push_back({0, Event::Kind::EmptyCache}); }

  // Leaves a free segment of each size in the cache, the oldest first.
  void cache_mib(std::initializer_list<Bytes> sizes) {
    const auto first = static_cast<TensorId>(trace.tensors.size());
    for (const Bytes size : sizes) alloc(size * kMiB);
    for (TensorId tensor = first; tensor < trace.tensors.size(); ++tensor) free(tensor);
  }

  Replay run(const char* conf = "", Bytes capacity = kUnlimited) const {
    return replay(trace, parse_allocator_config(conf), capacity);
  }
};

TEST(Allocator, RoundsRequestsAndSegments) {
  const struct {
    const char* conf;
    Bytes request, allocated, reserved;
  } cases[] = {
      {"", 0, 0, 0},
      {"", 1, 512, 2 * kMiB},
      {"", kMiB, kMiB, 2 * kMiB},
      {"", kMiB + 1, kMiB + 512, 20 * kMiB},
      {"", 10 * kMiB, 10 * kMiB, 10 * kMiB},
      {"", 11 * kMiB - 512, 11 * kMiB - 512, 12 * kMiB},
      {"", 11 * kMiB, 12 * kMiB, 12 * kMiB},  // 1 MiB is too little to split off
      {kExpandable, 21 * kMiB, 21 * kMiB, 40 * kMiB},
      {"large_segment_size_mb:64", 2 * kMiB, 2 * kMiB, 64 * kMiB},
      {"roundup_power2_divisions:4", 1200 * kMiB, 1280 * kMiB, 1280 * kMiB},
      {"roundup_power2_divisions:4", 1025, 1536, 2 * kMiB},
      {"roundup_power2_divisions:[64:1,>:2]", 130 * kMiB, 192 * kMiB, 192 * kMiB},
      {"roundup_power2_divisions:[64:1,>:2]", 66 * kMiB, 66 * kMiB, 66 * kMiB},
  };
  for (const auto& each : cases) {
    Script script;
    script.alloc(each.request);
    EXPECT_EQ(script.run(each.conf).peak_allocated, each.allocated) << each.request;
    EXPECT_EQ(script.run(each.conf).peak_reserved, each.reserved) << each.request;
  }
}

TEST(Allocator, TakesTheBestFitAndMergesItBack) {
  Script script;
  script.cache_mib({100, 40});
  const TensorId first = script.alloc(20 * kMiB);
  const TensorId second = script.alloc(20 * kMiB);
  script.alloc(100 * kMiB);
  script.free(first);
  script.free(second);
  script.alloc(40 * kMiB);
  EXPECT_EQ(script.run().peak_reserved, 140 * kMiB);
}

TEST(Allocator, TiesGoToTheOldestSegment) {
  Script script;
  script.cache_mib({40, 40});
  const TensorId in_first = script.alloc(20 * kMiB);
  script.alloc(22 * kMiB);  // pins the second segment, and leaves 18 MiB there
  script.alloc(2 * kMiB);   // 16 left
  const TensorId also_in_first = script.alloc(17 * kMiB);  // 3 left in the first
  script.alloc(13 * kMiB);                                 // and 3 in the second
  script.alloc(3 * kMiB);
  script.free(in_first);
  script.free(also_in_first);
  script.alloc(40 * kMiB);  // the tie has pinned the first segment too
  EXPECT_EQ(script.run().peak_reserved, 120 * kMiB);
}

TEST(Allocator, StreamsShareNoBlocks) {
  Script script;
  script.cache_mib({40});
  script.alloc(40 * kMiB, 255);
  EXPECT_EQ(script.run().peak_reserved, 80 * kMiB);
}

TEST(Allocator, ADeferredBlockIsNotAllocatedButIsReusedOnlyAfterARetry) {
  Script script;
  const TensorId tensor = script.alloc(40 * kMiB);
  script.defer(tensor);
  script.alloc(40 * kMiB);
  script.free(tensor);
  script.alloc(40 * kMiB);
  EXPECT_EQ(script.run().peak_allocated, 80 * kMiB);
  EXPECT_EQ(script.run().peak_event, 4);
  EXPECT_EQ(script.run().peak_reserved, 80 * kMiB);
  // The retry has already freed the tensor, so its Free gives nothing back.
  EXPECT_EQ(script.run("", 40 * kMiB).oom.value_or(OutOfMemory{}).event, 4);
}

TEST(Allocator, AFailureReportsTheSegmentAndWhatCouldNotBeReleased) {
  Script script;
  script.cache_mib({100, 30});
  script.alloc(50 * kMiB);
  script.alloc(61 * kMiB);
  const Replay result = script.run("", 160 * kMiB);
  const OutOfMemory oom = result.oom.value_or(OutOfMemory{});
  EXPECT_EQ(oom.event, 5);
  EXPECT_EQ(oom.requested, 62 * kMiB);
  EXPECT_EQ(oom.allocated, 50 * kMiB);
  EXPECT_EQ(oom.reserved, 100 * kMiB);
  EXPECT_EQ(result.retries, 1);
  EXPECT_EQ(smallest_capacity(script.trace, {}, script.run()), 162 * kMiB);
}

TEST(Allocator, OversizeBlocksStayWholeAndAreReleasedWithoutARetry) {
  Script script;
  script.cache_mib({100});
  script.alloc(82 * kMiB);
  EXPECT_EQ(script.run("max_split_size_mb:64").peak_reserved, 100 * kMiB);

  script = {};
  script.cache_mib({100});
  script.alloc(80 * kMiB);
  EXPECT_EQ(script.run("max_split_size_mb:64").peak_reserved, 180 * kMiB);
  EXPECT_EQ(script.run("max_split_size_mb:64,max_non_split_rounding_mb:21").peak_reserved,
            100 * kMiB);
  const Replay cramped = script.run("max_split_size_mb:64", 100 * kMiB);
  EXPECT_FALSE(cramped.oom);
  EXPECT_EQ(cramped.retries, 0);
}

TEST(Allocator, ExpandableSegmentsUnmapOnlyWholePages) {
  Script script;
  script.alloc(30 * kMiB);
  const TensorId middle = script.alloc(60 * kMiB);
  script.alloc(10 * kMiB);
  script.free(middle);
  script.empty_cache();      // of 30 to 90 MiB, the pages from 40 to 80 go
  script.alloc(100 * kMiB);  // too long for that gap
  EXPECT_EQ(script.run(kExpandable).peak_reserved, 160 * kMiB);
  script.alloc(60 * kMiB);  // fills it
  EXPECT_EQ(script.run(kExpandable).peak_reserved, 200 * kMiB);
}

TEST(Allocator, AmongManyShortGapsOneThatHasGrownIsFound) {
  constexpr TensorId kGaps = 30'000;
  Script script;
  for (TensorId id = 0; id < 2 * kGaps; ++id) script.alloc(40 * kMiB);
  for (TensorId id = 0; id < kGaps; ++id) script.free(2 * id);
  script.empty_cache();
  for (TensorId id = 0; id < kGaps; ++id) script.alloc(120 * kMiB);
  const Bytes before = script.run(kExpandable).peak_reserved;
  script.free(kGaps + 1);  // joins two gaps, and its own pages are still mapped
  script.alloc(120 * kMiB);
  EXPECT_EQ(script.run(kExpandable).peak_reserved, before + 80 * kMiB);
}

TEST(Replay, ThePeakIsTheFirstAndIsBrokenDownByBlock) {
  Script script;
  script.alloc(11 * kMiB, 0, Category::Weights);
  const TensorId logits = script.alloc(100, 0, Category::Logits);
  script.free(logits);
  script.trace.events.push_back({logits, Event::Kind::Alloc});
  script.free(logits);
  script.alloc(100, 0, Category::Gradients);
  const Replay result = script.run();
  EXPECT_EQ(result.peak_event, 1);
  EXPECT_EQ(result.peak_allocated, 12 * kMiB + 512);
  EXPECT_EQ(result.allocated_at_peak[static_cast<std::size_t>(Category::Weights)], 12 * kMiB);
  EXPECT_EQ(result.allocated_at_peak[static_cast<std::size_t>(Category::Logits)], 512);
}

TEST(Replay, PetabytesAreExactAndMoreThanFitsInAnIntegerIsAnError) {
  for (const char* conf : {"", kExpandable}) {
    Script script;
    for (int count = 0; count < 10'000; ++count) {
      script.free(script.alloc(kLargestTensor));
      script.empty_cache();
    }
    for (int count = 0; count < 1000; ++count) script.alloc(kLargestTensor);
    EXPECT_EQ(script.run(conf).peak_reserved, 1000 * kLargestTensor) << conf;
    for (int count = 0; count < 10'000; ++count) script.alloc(kLargestTensor);
    EXPECT_THROW(script.run(conf), Error) << conf;
  }
}

AllocatorConfig any_config() {
  return parse_allocator_config(*rc::gen::element<std::string>(
      "", kExpandable, "max_split_size_mb:21", "roundup_power2_divisions:2",
      "expandable_segments:True,max_split_size_mb:32,large_segment_size_mb:11"));
}

// Ends with nothing alive.
Script any_script() {
  std::mt19937_64 random(*rc::gen::arbitrary<std::uint64_t>());
  Script script;
  std::vector<TensorId> live;
  for (int steps = *rc::gen::inRange(1, 600); steps > 0; --steps) {
    const std::uint64_t choice = random() % 100;
    if (choice == 0) {
      script.empty_cache();
    } else if (choice < 55 || live.empty()) {
      const auto bytes =
          static_cast<Bytes>(1 + random() % (std::uint64_t{1} << (18 + choice % 10)));
      live.push_back(script.alloc(bytes, random() % 2, Category(random() % kCategoryCount)));
    } else if (choice < 60) {
      script.defer(live[random() % live.size()]);
    } else {
      std::swap(live[random() % live.size()], live.back());
      script.free(live.back());
      live.pop_back();
    }
  }
  for (const TensorId tensor : live) script.free(tensor);
  return script;
}

TEST(Replay, PeaksAreOrderedAndTheirPartsSum) {
  EXPECT_TRUE(rc::check([] {
    const Bytes capacity = *rc::gen::inRange<Bytes>(0, 2 * kGiB);
    const Script script = any_script();
    const Replay result = replay(script.trace, any_config(), capacity);
    const auto& parts = result.allocated_at_peak;
    RC_ASSERT(std::accumulate(parts.begin(), parts.end(), Bytes{0}) == result.peak_allocated);
    RC_ASSERT(result.peak_allocated <= result.peak_reserved && result.peak_reserved <= capacity);
  }));
}

TEST(Replay, TheSmallestCapacityAndTheReservedPeakBothSuffice) {
  EXPECT_TRUE(rc::check([] {
    const Script script = any_script();
    const AllocatorConfig config = any_config();
    const Replay unlimited = replay(script.trace, config);
    const Bytes smallest = smallest_capacity(script.trace, config, unlimited);
    RC_ASSERT(smallest <= unlimited.peak_reserved);
    RC_ASSERT(!replay(script.trace, config, smallest).oom);
    RC_ASSERT(replay(script.trace, config, unlimited.peak_reserved).retries == 0);
  }));
}

TEST(Allocator, GivesEverythingBackInTheEnd) {
  EXPECT_TRUE(rc::check([] {
    const Trace trace = any_script().trace;
    CachingAllocator allocator(any_config(), 500 * kMiB, trace.tensors.size());
    Bytes allocated = 0;
    for (const Event& event : trace.events) {
      if (event.kind == Event::Kind::Alloc) {
        const TensorLabel& tensor = trace.tensors[event.tensor];
        allocated += allocator.allocate(event.tensor, tensor.bytes, tensor.stream);
      } else if (event.kind == Event::Kind::Free) {
        allocated -= allocator.free(event.tensor);
      } else if (event.kind == Event::Kind::FreeDeferred) {
        allocated -= allocator.defer_free(event.tensor);
      }
    }
    allocator.empty_cache();
    RC_ASSERT(allocated == 0 && allocator.reserved() == 0);
  }));
}

}  // namespace
}  // namespace dryfit
