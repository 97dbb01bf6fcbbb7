// TRL's GRPO, RLOO and distillation, which train on completions that the model has just written.

#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/recording.h"
#include "training/fused_head.h"
#include "training/objectives/frozen_model.h"
#include "training/objectives/generator.h"
#include "training/objectives/log_probs.h"
#include "training/objectives/objective.h"
#include "training/unsloth/fused_linear.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;

class OnPolicy final : public Objective {
 public:
  explicit OnPolicy(models::Model& model)
      : Objective(model), options_(job_.objective), generation_(*options_.generation) {}

  void set_up(const std::function<Engine&()>& make_engine) override {
    place_unless_sharded(model_);
    if (options_.reference != Reference::None) offloaded += reference_.emplace(job_).offloaded();
    if (options_.teacher_model)
      offloaded += teacher_.emplace(*options_.teacher_model, Category::TeacherModel).offloaded();
    if (has_vllm_on_card(job_)) vllm = vllm_need_of(model_);
    generator_ = generation_.vllm ? make_vllm(model_, vllm)
                 : job_.kernels.unsloth && job_.kernels.unsloth->own_layers ? make_unsloth_sampler()
                                                                            : make_sampler();
    if (options_.reward_model)
      offloaded += reward_.emplace(*options_.reward_model, Category::RewardModel).offloaded();
    Objective::set_up(make_engine);
  }

  // Where a generation does not last for whole steps, the next one finds gradients in place.
  void prepare_to_train(std::size_t place) override {
    if (place == 0 || lasts() % job_.accumulation != 0)
      roll_out(job_.batch * generation_.micro_batches, job_.batch, place == 0);
  }

  void prepare_to_evaluate(const Batch& batch) override {
    roll_out(batch.inputs.size(0), batch.inputs.size(0), true);
  }

  Tensor loss(const Batch& batch) override {
    return teacher_ ? divergence(batch) : log_probs(policy(), batch, true);
  }

 private:
  // In micro-batches.
  std::int64_t lasts() const { return generation_.micro_batches * generation_.iterations; }
  std::int64_t completion() const { return generation_.completion_at(job_.length); }

  // _generate_and_score_completions.
  void roll_out(std::int64_t completions, std::int64_t at_a_time, bool updated) {
    {
      const auto recording = no_grad();
      const Scoped phase(state().phase, state().training ? Phase::Generation : state().phase);
      const Scoped site(state().site, {0, Category::Temporaries});
      generator_->generate(policy(), completions, updated);
    }
    if (teacher_) return;
    const InScoring scope;
    const bool is_alike = engine_->passes_are_alike() && state().training;
    scoring_.run(is_alike, [&] { score(completions, at_a_time); });
  }

  void score(std::int64_t completions, std::int64_t at_a_time) {
    const auto pass = [&](const Runner& runner) {
      const Batch batch = make_batch(at_a_time);
      // Whole logits last until the next chunk's have been made.
      const std::int64_t chunks = !is_fused(options_.log_probs) && completions > at_a_time ? 2 : 1;
      const auto repeated = standing_for(completions, chunks * at_a_time);
      Tensor logits;
      for (std::int64_t chunk = 0; chunk < chunks; ++chunk)
        log_probs(runner, batch, false, &logits);
    };
    if (options_.method == Method::Rloo || job_.accumulation % lasts() != 0) pass(policy());
    if (reference_) reference_->score(policy(), pass);
    if (!reward_) return;
    const Scoped training(state().training, false);
    const Runner runner = reward_->runner();
    forward_to_scores(runner, models::make_batch(runner.job(), completions, job_.length));
  }

  // _get_per_token_logps_and_entropies, for one chunk. `kept` takes its logits.
  Tensor log_probs(const Runner& runner, const Batch& batch, bool with_entropy,
                   Tensor* kept = nullptr) const {
    if (options_.code == LossCode::Unsloth) {
      return forward_to(runner, batch, [&](const Tensor& hidden, const models::Module& head) {
        return unsloth::fused_log_probs(job_.device, slice(hidden, 1, completion()), head.read(0));
      });
    }
    if (is_fused(options_.log_probs)) {
      const Autocast autocast(job_.autocast);
      return fused_log_probs(runner, batch, completion(), options_.log_probs);
    }
    Tensor logits = forward_to_logits(runner, batch, completion() + 1);
    if (kept != nullptr) *kept = logits;
    const InLoss scope;
    logits = slice(logits, 1, completion());
    if (options_.log_probs == LogProbs::Eager) logits = divided_by_temperature(logits);
    if (kept != nullptr) *kept = logits;
    Tensor result = selective_log_softmax(logits, options_.log_probs);
    if (with_entropy) measure_entropy(logits, options_.log_probs);
    return result;
  }

  Tensor divided_by_temperature(const Tensor& logits) const {
    if (job_.trl < trl_since::kDividesLogitsInPlace || job_.trl >= trl_since::kDividesLogitsApart)
      return scale(logits);
    Op op(logits);
    in_place("div", logits);
    return op.done_in_place(
        logits, [](Node& node) { node.input_grads[0] = pointwise("grad", node.grad()); });
  }

  BeforeHead before_head(const Runner& runner, const Batch& batch) const {
    BeforeHead found = forward_to_head(runner, batch);
    found.hidden = slice(found.hidden, 1, completion());
    return found;
  }

  // DistillationTrainer._compute_loss.
  Tensor divergence(const Batch& batch) {
    const BeforeHead student = before_head(policy(), batch);
    BeforeHead teacher;
    {
      const InScoring scope;
      const Scoped training(state().training, false);
      teacher = before_head(teacher_->runner(), batch);
    }
    const InLoss scope;
    const auto valid_rows = [&](const Tensor& hidden) {
      const Tensor flat = flatten(hidden, 0, 1);
      return gather(flat, batch.labels, flat.shape());
    };
    const Tensor scored = gather(student.hidden, batch.labels, student.hidden.shape());
    const Tensor rows = valid_rows(scored);
    const Tensor teacher_rows = valid_rows(teacher.hidden);
    return student.head->use(rows, [&](const Tensor& x) {
      return tiled_divergence(x, student.head->weight().tensor, teacher_rows,
                              teacher.head->weight().tensor);
    });
  }

  const ObjectiveOptions& options_;
  const Rollouts& generation_;
  std::optional<ReferencePolicy> reference_;
  std::optional<FrozenModel> teacher_;
  std::optional<FrozenModel> reward_;
  std::unique_ptr<Generator> generator_;
  Repeated scoring_;
};

}  // namespace

std::unique_ptr<Objective> make_on_policy(models::Model& model) {
  return std::make_unique<OnPolicy>(model);
}

}  // namespace dryfit::training
