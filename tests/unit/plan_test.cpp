#include "plan/plan.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <future>
#include <map>

#include "any_job.h"
#include "core/text.h"
#include "dryfit.h"
#include "input/flags.h"
#include "input/model_source.h"
#include "job/resolve.h"
#include "refusal.h"

namespace dryfit {
namespace {

using testing::HasSubstr;

// Each event with its tensor's label, and the place of that tensor's birth for an id.
auto described(const Trace& trace) {
  std::vector<std::tuple<Event::Kind, Phase, int, std::size_t, Bytes, Category, ModuleId>> events;
  std::map<TensorId, std::size_t> births;
  for (const Event& event : trace.events) {
    if (event.kind == Event::Kind::Alloc) births[event.tensor] = events.size();
    const TensorLabel& tensor = trace.tensors[event.tensor];
    events.emplace_back(event.kind, event.phase, event.step, births[event.tensor], tensor.bytes,
                        tensor.category, tensor.module);
  }
  return events;
}

TEST(Plan, CopiedMicroBatchesEqualSimulatedOnes) {
  EXPECT_TRUE(rc::check([] {
    const Job job = any_job();
    const bool equal = described(simulate(job).trace) ==
                       described(simulate(job, {training::Repeats::Simulated}).trace);
    RC_ASSERT(equal);
  }));
}

TEST(Plan, ThePartsSumAndTheFiguresAgreeWithTheVerdict) {
  EXPECT_TRUE(rc::check([] {
    const Plan result = plan_job(any_job());
    const Peak& peak = result.peak;
    const Bytes capacity = result.device.capacity;
    Bytes sum = 0;
    for (const Share& share : result.breakdown) {
      RC_ASSERT(share.bytes > 0 && share.name != name_of(Category::Unknown));
      sum += share.bytes;
    }
    RC_ASSERT(sum == peak.device);
    RC_ASSERT(peak.allocated <= peak.reserved && peak.needs_at_least <= peak.needs_at_most);
    RC_ASSERT(result.failure.has_value() == (result.verdict != Verdict::Fits));
    if (result.verdict == Verdict::Fits) {
      RC_ASSERT(peak.device <= capacity && peak.needs_at_most <= capacity);
    } else if (result.verdict == Verdict::Tight) {
      RC_ASSERT(peak.needs_at_least <= capacity && capacity < peak.needs_at_most);
    } else {
      RC_ASSERT(peak.device > capacity && peak.needs_at_least > capacity);
    }
  }));
}

TEST(Plan, TheLargestSizesAreRefusedOrDoNotFit) {
  EXPECT_TRUE(rc::check([] {
    const std::string refusal = refusal_of([] {
      const Job job = any_job({"65536", "1048576"}, {"65536", "16777216"});
      const Plan result = plan_job(job);
      RC_ASSERT(result.verdict == Verdict::OutOfMemory);
      RC_ASSERT(result.peak.allocated > job.batch * job.length);
    });
    RC_ASSERT(refusal.empty() || refusal.find("petabytes") != std::string::npos);
  }));
}

Names flags(const std::string& more) { return split("--model openai-community/gpt2 " + more, " "); }

Job gpt2_job(const std::string& more) {
  return resolve_job(parse_flags(flags(more)), load_model("gpt2"), parse_hardware("h100").device);
}

TEST(Plan, TheTraceDoesNotGrowWithTheSizes) {
  const auto events = [](const std::string& sizes) {
    const Job job = gpt2_job(sizes);
    return static_cast<double>(simulate(job).trace.events.size());
  };
  EXPECT_LT(events("--batch_size 32 --max_length 1024 --gradient_accumulation_steps 100000"),
            1.2 * events("--batch_size 2 --max_length 64 --gradient_accumulation_steps 2"));
  // PyTorch sums more than 2 GiB in pieces, of which only the first few are in the trace.
  EXPECT_LT(events("--batch_size 65536 --max_length 65536 --gradient_accumulation_steps 2"),
            1.2 * events("--batch_size 512 --max_length 8192 --gradient_accumulation_steps 2"));
}

TEST(Plan, IsTightWhereTheContextDecides) {
  Job job = gpt2_job("--alloc_conf expandable_segments:True");
  const Peak roomy = plan_job(job).peak;
  const auto verdict_with = [&](Bytes capacity) {
    job.device.capacity = capacity;
    return plan_job(job).verdict;
  };
  EXPECT_EQ(verdict_with(roomy.needs_at_most), Verdict::Fits);
  EXPECT_EQ(verdict_with((roomy.needs_at_least + roomy.needs_at_most) / 2), Verdict::Tight);
  EXPECT_EQ(verdict_with(roomy.allocated), Verdict::OutOfMemory);
}

TEST(PublicInterface, GivesTheSameAnswerOnAnyThread) {
  auto other = std::async(std::launch::async, [] { return plan(flags("--gpu h100")); });
  const Answer answer = plan(flags("--gpu h100"));
  EXPECT_EQ(answer.json, other.get().json);
  EXPECT_EQ(answer.fits, true);
  EXPECT_THAT(answer.json, HasSubstr(std::to_string(answer.device_bytes)));
  EXPECT_EQ(plan(flags("")).fits, std::nullopt);
  EXPECT_THROW(plan(flags("--gpu h1000")), std::runtime_error);
}

}  // namespace
}  // namespace dryfit
