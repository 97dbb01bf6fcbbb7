#include "memory/allocator_config.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "core/error.h"

namespace dryfit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(AllocatorConfig, OptionsWithNoEffectOnTheDeviceLeaveTheDefaults) {
  for (const char* text : {"", " , ", "backend:native,expandable_segments:False",
                           "pinned_use_cuda_host_register:True,pinned_num_register_threads:8",
                           "garbage_collection_threshold:0.6,per_process_memory_fraction:1.0"}) {
    EXPECT_EQ(parse_allocator_config(text), AllocatorConfig{}) << text;
  }
}

TEST(AllocatorConfig, CaseAndSpacesAreForgiven) {
  const AllocatorConfig config =
      parse_allocator_config(" Expandable_Segments : true, MAX_SPLIT_SIZE_MB:128 ,\r\n");
  EXPECT_TRUE(config.expandable_segments);
  EXPECT_EQ(config.max_split, 128 * kMiB);
}

TEST(AllocatorConfig, TheLargeSegmentSetsTheDefaultRounding) {
  EXPECT_EQ(parse_allocator_config("large_segment_size_mb:64").max_non_split_rounding, 64 * kMiB);
  EXPECT_EQ(parse_allocator_config("max_non_split_rounding_mb:512,large_segment_size_mb:64")
                .max_non_split_rounding,
            512 * kMiB);
}

TEST(AllocatorConfig, AListOfDivisionsFillsOnlyItsEnds) {
  const AllocatorConfig config =
      parse_allocator_config("roundup_power2_divisions:[4:8, 32:2, >:4],expandable_segments:True");
  EXPECT_THAT(config.roundup_divisions,
              ElementsAre(8, 8, 8, 0, 0, 2, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4));
  EXPECT_TRUE(config.expandable_segments);
}

TEST(AllocatorConfig, MistakesAreNamed) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"expandable_segment:True", "Did you mean expandable_segments?"},
      {"max_split_size:128", "Did you mean max_split_size_mb?"},
      {"expandable_segments=True", "Write expandable_segments:VALUE"},
      {"expandable_segments:maybe", "True or False, not 'maybe'"},
      {"max_split_size_mb:19", "at least 20"},
      {"max_split_size_mb:32,large_segment_size_mb:64", "at least 64"},
      {"large_segment_size_mb:10", "at least 11"},
      {"roundup_power2_divisions:3", "a power of two"},
      {"roundup_power2_divisions:[256:1", "a power of two"},
      {"roundup_power2_divisions:[256]", "a list of pairs"},
      {"garbage_collection_threshold:1", "below 1"},
      {"backend:jemalloc", "native or cudaMallocAsync"},
      {"backend:cudaMallocAsync", "backend:cudaMallocAsync is not modelled"},
      {"per_process_memory_fraction:0.5", "per_process_memory_fraction:0.5 is not modelled"},
      {"expandable_segments_reserve:0.5", "expandable_segments_reserve:0.5 is not modelled"},
      {"throw_on_cudamalloc_oom:True", "is not modelled"},
  };
  for (const auto& mistake : cases) {
    EXPECT_THAT([&] { parse_allocator_config(mistake.first); },
                ThrowsMessage<Error>(HasSubstr(mistake.second)));
  }
}

TEST(AllocatorConfig, AnyTextIsRefusedOrGivesSizesThatPyTorchAllows) {
  const auto token = rc::gen::element<std::string>(
      "max_split_size_mb:", "large_segment_size_mb:", "roundup_power2_divisions:", "[", "]", ",",
      ":", ">", " ", "0", "16", "64", "-1", "4503599627370496");
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (int count = *rc::gen::inRange(0, 9); count > 0; --count) text += *token;
    AllocatorConfig config;
    try {
      config = parse_allocator_config(text);
    } catch (const Error&) {
      return;
    }
    RC_ASSERT(config.large_segment > 10 * kMiB && config.max_split >= config.large_segment);
  }));
}

}  // namespace
}  // namespace dryfit
