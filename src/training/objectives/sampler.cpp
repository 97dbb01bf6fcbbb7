// GenerationMixin._sample with a DynamicCache. Only the prompt's pass and the last token's run the
// model. Between them the cache grows by leaps and at last by single tokens, so the allocator sees
// blocks that are each too small for the next, and the time is the same for any length.

#include "sim/ops.h"
#include "sim/ops/table.h"
#include "sim/recording.h"
#include "training/objectives/generator.h"
#include "training/shards.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;
using models::KvCache;

constexpr std::int64_t kLeaps = 8;
constexpr std::int64_t kLastRounds = 8;

// The variables of the loop, which last into its next round.
struct Sampled {
  Tensor logits;
  Tensor scores;
  Tensor probabilities;
};

// TopPLogitsWarper.
Tensor cut_to_top_p(const Tensor& scores) {
  const Value sorted = call_rule("sort", {scores});
  const Tensor cumulative = pointwise("cumsum", pointwise("softmax", sorted.list()[0].tensor()));
  const Tensor removed = pointwise("le", cumulative, DType::Bool);
  return pointwise("masked_fill", scores, pointwise("scatter", removed), scores.dtype());
}

void next_token(const Runner& policy, const Batch& batch, KvCache& cache, Sampled& last) {
  cache.next = 0;
  const Tensor output = forward_to_logits(policy, batch, 1);
  const auto label = labelled(Category::Logits);
  last.logits =
      compute("next token's logits", {output.size(0), output.size(2)}, DType::Float32, {&output});
  last.scores =
      policy.job().objective.generation->sorts_scores ? cut_to_top_p(last.logits) : last.logits;
  last.probabilities = pointwise("softmax", last.scores);
  empty_like("multinomial", last.probabilities);
}

// What a round allocates that grows with the text: each layer's cache, and attention's copies of it
// for heads that share keys.
void grow(const Job& job, KvCache& cache, std::int64_t length) {
  const bool repeats_heads = job.attention != Attention::FlashAttention2;
  for (std::size_t place = 0; place < cache.tensors.size(); place += 2) {
    const Tensor& keys = cache.tensors[place];
    const Scoped site(state().site,
                      {state().trace.tensors[keys->storage].module, Category::KvCache});
    const std::int64_t tokens = cache.kept(place, length - 1) + 1;
    const bool shares_keys = keys.size(1) < job.model.heads;
    for (Tensor& past : std::span(cache.tensors).subspan(place, 2))
      past = empty("cat", past.shape().with(2, tokens), past.dtype());
    if (!repeats_heads || !shares_keys) continue;
    state().site.category = Category::Activations;
    const Tensor repeated =
        empty(kRepeatedKeys, keys.shape().with(1, job.model.heads), keys.dtype());
    empty_like(kRepeatedKeys, repeated);
  }
}

void sample(const Runner& policy, std::int64_t completions) {
  const Job& job = policy.job();
  const std::int64_t prompt = job.objective.generation->prompt_at(job.length);
  const std::int64_t completion = job.objective.generation->completion_at(job.length);
  KvCache cache = {.windows = cache_windows(job.model)};
  const Scoped hook(policy.model.parts.hooks.cache, &cache);
  const Batch prompts = models::make_batch(job, completions, prompt);
  Sampled last;
  {
    // Padding on the left gives each text positions of its own, where training has one row for all.
    const std::int64_t tables = job.model.sliding_window > 0 ? 4 : 2;
    const auto label = labelled(Category::Activations);
    const Tensor rotary = empty(
        "rotary tables", Shape{tables, completions - 1, prompt, job.model.rotary_dim}, job.dtype);
    next_token(policy, prompts, cache, last);
  }
  if (completion < 2) return;
  // The last token is sampled and never read.
  const std::int64_t cached = completion - 2;
  const std::int64_t leapt = std::max<std::int64_t>(cached - kLastRounds, 0);
  for (std::int64_t round = 1; round <= kLeaps + kLastRounds; ++round) {
    grow(job, cache,
         prompt +
             (round <= kLeaps ? leapt * round / kLeaps : std::min(leapt + round - kLeaps, cached)));
  }
  const auto label = labelled(Category::Inputs);
  const Tensor token = empty("input ids", Shape{completions, 1}, DType::Int64);
  const auto repeated = standing_for(completion - 1, 1);
  next_token(policy, {token, token, token}, cache, last);
}

class Sampler final : public Generator {
 public:
  void generate(const Runner& policy, std::int64_t completions, bool /*updated*/) override {
    const Job& job = policy.job();
    const bool gathers = job.parallel.as<Zero>() != nullptr && job.parallel.shards_weights() &&
                         job.objective.generation->gathers_weights;
    const Tensors whole = gathers ? gather_all(policy.model) : Tensors();
    policy.engine.suspend_hooks(gathers);
    // PeftModel.generate calls the model inside it, and not the forward that Accelerate wrapped.
    const Runner inner = {policy.model, policy.engine, !job.lora};
    const bool is_alike = policy.engine.passes_are_alike() && state().training;
    rounds_.run(is_alike, [&] { sample(inner, completions); });
    policy.engine.suspend_hooks(false);
  }

 private:
  Repeated rounds_;
};

}  // namespace

std::unique_ptr<Generator> make_sampler() { return std::make_unique<Sampler>(); }

Tensors gather_all(const models::Model& model) {
  Tensors whole;
  for (const models::Parameter* weight : weights_of(model.parts.modules)) {
    const auto scope = inside(weight->module);
    whole.push_back(flat_buffer("gathered weight", Category::Weights,
                                stored_elements(*weight, weight->dtype), weight->dtype));
  }
  return whole;
}

}  // namespace dryfit::training
