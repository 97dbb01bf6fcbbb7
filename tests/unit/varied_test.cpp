#include <gtest/gtest.h>

#include "any_job.h"
#include "input/model_source.h"
#include "memory/varied_replay.h"
#include "plan/plan.h"
#include "plan/variation.h"

namespace dryfit {
namespace {

Job shallow_job(const std::string& model_name, const std::string& flags) {
  ModelConfig model = load_model(model_name);
  model.sliding_layers.resize(model.layers = 2);
  model.decoder.layers = std::min<std::int64_t>(model.decoder.layers, 2);
  return resolve_job(parse_flags(split("--bf16 " + flags, " ")), model,
                     parse_hardware("h100").device);
}

Bytes stretched_peak(const ElasticTrace& elastic, const Lengths& lengths) {
  const std::vector<Bytes> sizes = elastic.sizes_at(lengths);
  Bytes live = elastic.small_pools();
  Bytes peak = 0;
  for (const auto& request : elastic.requests(0, elastic.trace().events.size())) {
    if (request.kind == Event::Kind::Alloc) peak = std::max(peak, live += sizes[request.size]);
    if (request.kind == Event::Kind::Free) live -= sizes[request.size];
  }
  return peak;
}

void expect_stretches_to(Job job, std::int64_t length, std::int64_t target_length = 0) {
  const Trace trace = simulate(job).trace;
  const auto share = [](std::int64_t part, std::int64_t whole) {
    return part == 0 ? 1 : static_cast<double>(part) / static_cast<double>(whole);
  };
  const auto stretched = static_cast<double>(
      stretched_peak(VariedSteps(job, trace).elastic(),
                     {share(length, job.length), share(target_length, job.target_length)}));
  job.length = length;
  job.target_length = target_length;
  const auto simulated = static_cast<double>(pack(simulate(job).trace).peak_allocated);
  EXPECT_LT(simulated, 0.85 * static_cast<double>(pack(trace).peak_allocated));
  EXPECT_NEAR(stretched, simulated, 0.01 * simulated);
}

TEST(VariedLengths, ScoresGrowWithTheSquareOfTheLength) {
  const Job job = shallow_job("meta-llama/Llama-2-7b-hf",
                              "--batch_size 4 --max_length 4096 --attn_implementation eager");
  expect_stretches_to(job, 3001);
  expect_stretches_to(job, 900);
}

TEST(VariedLengths, ATargetVariesApartFromItsSource) {
  const Job job = shallow_job("google/flan-t5-base",
                              "--batch_size 32 --max_length 1000 --max_target_length 500");
  expect_stretches_to(job, 999, 101);
  expect_stretches_to(job, 301, 499);
}

TEST(VariedLengths, TracesAreMatchedAcrossAMaskThatOnlyTheLongerHas) {
  Job job = shallow_job("mistralai/Mistral-7B-v0.1", "--batch_size 1 --max_length 7001 --lora_r 8");
  expect_stretches_to(job, 4501);
  const Trace windowed = simulate(job).trace;
  job.length /= 2;
  EXPECT_FALSE(have_same_tensors(windowed, simulate(job).trace));
}

// Before masks were boolean, layers shared one unless it had to be padded.
TEST(VariedLengths, ALengthThatIsOneTokenShortCanNeedMore) {
  for (const std::string allocator : {"", " --alloc_conf expandable_segments:True"}) {
    Job job = shallow_job(
        "HuggingFaceTB/SmolLM2-135M",
        "--batch_size 2 --max_length 8192 --task seq-cls --dtype bf16 --transformers_version 4.48" +
            allocator);
    job.model.sliding_layers.resize(job.model.layers = 12);
    const Bytes promised = plan_job(job).peak.needs_at_most;
    job.varied_lengths = false;
    const Peak aligned = plan_job(job).peak;
    --job.length;
    const Bytes unaligned = plan_job(job).peak.allocated + job.device.outside.high;
    EXPECT_GT(unaligned, aligned.needs_at_most);
    EXPECT_GE(promised, unaligned);
  }
}

TEST(VariedLengths, TheRoomThatIsFoundTakesOrdersThatKillAtTheRoomOfAFixedLength) {
  const Job job =
      shallow_job("meta-llama/Llama-3.2-1B",
                  "--batch_size 4 --max_length 2001 --lora_r 16 --gradient_checkpointing");
  const Trace trace = simulate(job).trace;
  const VariedSteps steps(job, trace);
  const auto deaths_in = [&](Bytes room) {
    constexpr std::int64_t kSteps = 40;
    int deaths = 0;
    for (int stride = 1; stride < 20; ++stride) {
      int place = 0;
      const auto next_batch = [&] { return Lengths{1 - (place += stride) % 23 / 40.0, 1}; };
      deaths += steps_survived(steps.elastic(), {}, room, kSteps, next_batch) < kSteps ? 1 : 0;
    }
    return deaths;
  };
  EXPECT_GT(deaths_in(smallest_capacity(trace, {}, replay(trace, {})) + 64 * kMiB), 0);
  EXPECT_EQ(deaths_in(varied_need(steps.elastic(), {}, kUnlimited, Wanted::Figure).room), 0);
}

TEST(VariedLengths, ATrialAgreesWithThePlanAndTheRangeHoldsNearTheLimit) {
  EXPECT_TRUE(rc::check([] {
    Job job = any_job({"1", "3"}, {"77", "2048"});
    RC_PRE(job.varied_lengths);
    const Trace trace = simulate(job).trace;
    const Peak roomy = assess_job(job, trace, std::nullopt).assessment.peak;
    const auto percent = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 120));
    const Bytes capacity =
        roomy.needs_at_least + (roomy.needs_at_most - roomy.needs_at_least) * percent / 100;
    job.device.capacity = capacity;

    const auto [assessment, only_variation_fails, by_cache] = assess_job(job, trace, capacity);
    const bool fits = assessment.verdict == Verdict::Fits;
    RC_ASSERT(job_fits(job, trace) == fits);
    RC_ASSERT(fits == (assessment.peak.needs_at_most <= capacity));
    RC_ASSERT(fits != assessment.failure.has_value());
    RC_ASSERT(!only_variation_fails || capacity < roomy.needs_at_most);

    job.varied_lengths = false;
    const Assessment fixed = assess_job(job, trace, capacity).assessment;
    RC_ASSERT(only_variation_fails == (fixed.verdict != assessment.verdict));
    RC_ASSERT(fixed.peak.allocated == assessment.peak.allocated);
    RC_ASSERT(fixed.peak.reserved == assessment.peak.reserved);
  }));
}

}  // namespace
}  // namespace dryfit
