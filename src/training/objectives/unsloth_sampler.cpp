// unsloth_fast_generate with LlamaAttention_fast_forward_inference. Each layer copies the prompt's
// keys and values into one buffer, which grows in leaps.

#include "sim/ops.h"
#include "sim/recording.h"
#include "training/objectives/generator.h"

namespace dryfit::training {
namespace {

using namespace sim;

class UnslothSampler final : public Generator {
 public:
  void generate(const Runner& policy, std::int64_t completions, bool /*updated*/) override {
    rounds_.run(state().training, [&] { write_completions(policy, completions); });
  }

 private:
  static void write_completions(const Runner& policy, std::int64_t completions) {
    constexpr std::int64_t kLeap = 512;
    const Job& job = policy.job();
    const ModelConfig& model = job.model;
    const std::int64_t prompt = job.objective.generation->prompt_at(job.length);
    const std::int64_t completion = job.objective.generation->completion_at(job.length);
    // These two are decoded by CUDA graphs.
    const std::int64_t bucket =
        model.family == Family::Llama || model.family == Family::Qwen3 ? 256 : 1;
    Tensors buffers(model.layers);
    const auto grow_to = [&](std::int64_t leaps) {
      const auto label = labelled(Category::KvCache);
      const Shape shape = {round_up(prompt + 1 + leaps * kLeap, bucket), 2, completions,
                           model.kv_heads * model.head_dim};
      for (Tensor& buffer : buffers) buffer = empty("paged_attention", shape, job.dtype);
    };
    {
      models::KvCache cache;
      const Scoped hook(policy.model.parts.hooks.cache, &cache);
      const Tensor mask = empty("mask", Shape{completions, prompt, prompt}, job.dtype);
      forward_to_logits(policy, models::make_batch(job, completions, prompt), 1);
      grow_to(1);
    }
    const std::int64_t leaps = ceil_div(completion, kLeap);
    if (leaps > 2) grow_to(leaps - 1);
    if (leaps > 1) grow_to(leaps);
    {
      // The logits, their scores and their probabilities; and SDPA's copies of shared keys.
      const Tensor scores = empty("logits", Shape{3, completions, model.vocab}, DType::Float32);
      if (job.objective.generation->sorts_scores) empty_like("sort", scores, DType::Int64);
      empty(kRepeatedKeys, Shape{2, completions, job.length, model.heads * model.head_dim},
            job.dtype);
    }
    // A layer drops its buffer only when it is next trained or scored.
    forward_to_head(policy, models::make_batch(job, job.batch));
  }

  Repeated rounds_;
};

}  // namespace

std::unique_ptr<Generator> make_unsloth_sampler() { return std::make_unique<UnslothSampler>(); }

}  // namespace dryfit::training
