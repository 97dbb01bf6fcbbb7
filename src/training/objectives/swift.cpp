// ms-swift's trainers that learn from given texts.

#include "sim/ops.h"
#include "training/objectives/frozen_model.h"
#include "training/objectives/log_probs.h"
#include "training/objectives/swift_passes.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;

// Seq2SeqTrainer.compute_loss.
class SwiftSupervised final : public Objective {
 public:
  using Objective::Objective;

  Tensor loss(const Batch& batch) override {
    const std::int64_t kept = labelled_tokens(job_, batch);
    if (!job_.objective.swift.per_token_loss) return labelled_loss(policy(), batch, kept).loss;
    const Tensor logits = labelled_logits(policy(), batch, kept);
    const InLoss scope;
    return cross_entropy(to(logits, DType::Float32), batch.labels);
  }
};

// EmbeddingTrainer and RerankerTrainer. Their losses are of one vector or number a text.
class SwiftLastToken final : public Objective {
 public:
  using Objective::Objective;

  Tensor loss(const Batch& batch) override {
    return forward_to(policy(), batch, [&](const Tensor& hidden, const models::Module& head) {
      // revert_padding_free.
      const Tensor states = job_.kernels.padding_free ? clone(hidden) : hidden;
      if (job_.objective.swift.output == SwiftOptions::Output::LastState)
        return summed(gather(states, batch.labels, {job_.sequences(), states.size(2)}));
      return head.use(states, [&](const Tensor& x) {
        return summed(linear(x, gather(head.weight().tensor, batch.labels, {2, x.size(2)})));
      });
    });
  }

 private:
  static Tensor summed(const Tensor& x) { return sum_over(flatten(x), 0, x.dtype()); }
};

// Its DPOTrainer and KTOTrainer, which shift the labels and not the logits.
class SwiftPreference final : public Objective {
 public:
  using Objective::Objective;

  void set_up(const std::function<Engine&()>& make_engine) override {
    place_unless_sharded(model_);
    offloaded = reference_.emplace(job_).offloaded();
    Objective::set_up(make_engine);
  }

  Tensor loss(const Batch& batch) override {
    Tensor own = log_probs(policy(), batch);
    reference_->score(policy(), [&](const Runner& runner) { return log_probs(runner, batch); });
    return own;
  }

 private:
  Tensor log_probs(const Runner& runner, const Batch& batch) const {
    const auto pass = [&] {
      const Tensor logits = labelled_logits(runner, batch, labelled_tokens(job_, batch));
      const InLoss scope;
      return selective_log_softmax(logits, LogProbs::Eager);
    };
    if (job_.objective.with_kl) {
      const InScoring scope;
      pass();
    }
    return pass();
  }

  std::optional<ReferencePolicy> reference_;
};

}  // namespace

std::unique_ptr<Objective> make_swift(models::Model& model) {
  const ObjectiveOptions& options = model.parts.job.objective;
  if (options.swift.output != SwiftOptions::Output::Logits)
    return std::make_unique<SwiftLastToken>(model);
  if (options.method == Method::Sft) return std::make_unique<SwiftSupervised>(model);
  if (is_experimental(options.method)) return make_preference(model);
  if (options.method == Method::Dpo || options.method == Method::Kto)
    return std::make_unique<SwiftPreference>(model);
  return make_swift_on_policy(model);
}

}  // namespace dryfit::training
