#include "plan/plan.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <future>
#include <map>

#include "core/text.h"
#include "dryfit.h"
#include "input/flags.h"
#include "input/model_catalog.h"
#include "input/model_source.h"
#include "job/resolve.h"
#include "refusal.h"

namespace dryfit {
namespace {

using testing::HasSubstr;

std::string one_of(const Names& choices) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::elementOf(choices)) + ' ';
}

// A catalog model cut to two layers, with settings that are each valid.
Job any_job(const Names& batches = {"1", "3"}, const Names& lengths = {"2", "77", "2048", "5000"}) {
  static const std::vector<ModelConfig> kModels = catalog_models();
  ModelConfig model =
      kModels[*rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, kModels.size()))];
  model.sliding_layers.resize(model.layers = 2);
  const std::string lora = "--lora_r 8 --lora_target_modules all-linear ";
  const std::string flags =
      "--batch_size " + one_of(batches) + "--max_length " + one_of(lengths) +
      "--gradient_accumulation_steps " + one_of({"1", "2", "1000"}) + "--optim " +
      one_of(find_setting("optim").choice_names()) + "--attn_implementation " +
      one_of(find_setting("attn_implementation").choice_names()) + "--transformers_version " +
      one_of({"5", "5.8", "4", "4.48", "4.31"}) + "--dtype " + one_of({"bf16", "fp32"}) +
      one_of({"", "--bf16", "--fp16"}) + one_of({"", "--packing"}) +
      one_of({"", "--use_liger_kernel", "--task qa", "--task seq-cls"}) +
      one_of({"", "--gradient_checkpointing", "--gradient_checkpointing --use_reentrant"}) +
      one_of({"", "", "", "--framework plain", "--keep_outputs next-step"}) +
      one_of({"", "--alloc_conf expandable_segments:True"}) +
      one_of({"", lora, lora + "--lora_dropout 0.1 --load_in_4bit", lora + "--load_in_8bit"});
  RC_LOG() << model.name << ' ' << flags;
  const Device card = parse_hardware(one_of({"t4", "rtx4090", "h100", "2GB"})).device;
  return resolve_job(parse_flags(split(flags, " ")), model, card);
}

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
                       described(simulate(job, training::Repeats::Simulated).trace);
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
    const Job job = any_job({"4096", "1048576"}, {"65536", "16777216"});
    const std::string refusal = refusal_of([&] {
      const Plan result = plan_job(job);
      RC_ASSERT(result.verdict == Verdict::OutOfMemory);
      RC_ASSERT(result.peak.allocated > job.batch * job.length * job.model.hidden);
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
  EXPECT_LT(events("--batch_size 512 --max_length 8192 --gradient_accumulation_steps 100000"),
            1.2 * events("--batch_size 2 --max_length 64 --gradient_accumulation_steps 2"));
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
