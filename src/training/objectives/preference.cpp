// TRL's DPO, KTO, ORPO and CPO. Any token but a text's first may belong to its completion.

#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"
#include "training/objectives/frozen_model.h"
#include "training/objectives/liger_dpo.h"
#include "training/objectives/log_probs.h"
#include "training/objectives/objective.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;

// What a trainer's variables hold after a pass, until its compute_loss returns.
struct Scored {
  Tensor log_probs;
  Tensor logits;   // absent with a fused head
  Tensor shifted;  // all but each text's last
};

Tensor chosen_half(const Tensor& x) { return narrow(x, 0, x.size(0) / 2); }

// logits[mask], with a mask that is all true.
Tensor masked_rows(const Tensor& logits, const Batch& batch) {
  return gather(logits, batch.labels, {logits.size(0) * logits.size(1), logits.size(2)});
}

// The model is on the device before its engine is made, unless the engine shards it.
class Unwrapped final : public Engine {
 public:
  void step() override {}
  Bytes paged_bytes() const override { return 0; }
};

class Preference final : public Objective {
 public:
  explicit Preference(models::Model& model) : Objective(model), options_(job_.objective) {}

  void set_up(const std::function<Engine&()>& make_engine) override {
    const bool is_whole = place_unless_sharded(model_);
    if (options_.reference != Reference::None) reference_.emplace(job_);
    if (options_.precompute_batch > 0 && (is_whole || options_.reference_model)) {
      Unwrapped unwrapped;
      precompute({model_, unwrapped});
    }
    if (reference_) offloaded = reference_->offloaded();
    Objective::set_up(make_engine);
    if (options_.precompute_batch > 0 && !precomputed_) precompute(policy());
  }

  Tensor loss(const Batch& batch) override {
    if (is_experimental(options_.method)) return loss_with_no_reference(batch);
    if (options_.log_probs == LogProbs::LigerDpo) return loss_by_liger(batch);
    if (options_.with_kl) {
      const InScoring scope;
      score(policy(), batch, true);
    }
    const Scored own = score(policy(), batch);
    Scored reference;
    if (!precomputed_) {
      reference = reference_->score(policy(), [&](const Runner& runner) {
        if (options_.with_kl) score(runner, batch, true);
        return score(runner, batch);
      });
    }
    if (!own.shifted) return own.log_probs;
    const InLoss scope;
    Tensor total = with_chosen_nll(own, batch);
    log_metrics(detach(own.shifted), batch);
    return total;
  }

 private:
  void precompute(const Runner& policy) {
    const Batch batch = make_batch(options_.precompute_batch);
    reference_->score(policy, [&](const Runner& runner) { return score(runner, batch); });
    precomputed_ = true;
    if (options_.drops_reference) reference_.reset();
  }

  Scored score(const Runner& runner, const Batch& batch, bool only_for_kl = false) const {
    const std::int64_t length = batch.inputs.size(1);
    if (is_fused(options_.log_probs))
      return {fused_log_probs(runner, batch, length - 1, options_.log_probs)};
    Scored scored = {.logits = forward_to_logits(runner, batch, length)};
    const InLoss scope;
    scored.shifted = without_last_token(scored.logits);
    if (copies_shifted_logits()) scored.shifted = contiguous(scored.shifted);
    scored.log_probs = selective_log_softmax(scored.shifted, options_.log_probs);
    if (!measures_in_each_pass() || only_for_kl) return scored;
    // KTO returns a copy of the logits, by label. DPO returns only their means.
    if (options_.method == Method::Kto) return {scored.log_probs, clone(scored.logits)};
    const Tensor log_probs = with_chosen_nll(scored, batch);
    masked_rows(chosen_half(scored.logits), batch);
    return {log_probs};
  }

  Tensor with_chosen_nll(const Scored& scored, const Batch& batch) const {
    if (!options_.with_nll) return scored.log_probs;
    const Tensor rows = masked_rows(chosen_half(scored.shifted), batch);
    return scored.log_probs + cross_entropy(rows, batch.labels);
  }

  bool copies_shifted_logits() const {
    if (options_.method == Method::Kto) return false;
    return job_.trl >= trl_since::kNewDpo && job_.trl < trl_since::kLeavesLogitsUnshifted;
  }

  // Before they shared one form, DPO's and KTO's trainers took their metrics within each pass.
  bool measures_in_each_pass() const {
    return job_.trl <
           (options_.method == Method::Kto ? trl_since::kKtoLikeDpo : trl_since::kNewDpo);
  }

  // The entropy, and the mean of the chosen and of the rejected texts' logits.
  void log_metrics(const Tensor& logits, const Batch& batch) const {
    measure_entropy(logits, options_.log_probs);
    const Tensor texts =
        options_.method == Method::Dpo ? chosen_half(logits) : pointwise("index_select", logits);
    masked_rows(texts, batch);
  }

  // DPOTrainer._compute_loss_liger, which calls the decoders and so has no autocast.
  Tensor loss_by_liger(const Batch& batch) {
    const auto states = [&](const Runner& runner) {
      return forward_to_head({runner.model, runner.engine, false}, batch);
    };
    const BeforeHead own = states(policy());
    const Tensor shifted = contiguous(without_last_token(own.hidden));
    const BeforeHead reference = reference_->score(policy(), states);
    const InLoss scope;
    return liger_dpo_loss(shifted, own.head->weight().tensor,
                          contiguous(without_last_token(reference.hidden)));
  }

  // concatenated_forward of ORPOTrainer and CPOTrainer.
  Tensor loss_with_no_reference(const Batch& batch) const {
    // For 4 bits they add an autocast of their own, which shows only where DeepSpeed has none.
    const bool autocasts = job_.upcast == Upcast::Norms && job_.parallel.as<Zero>() != nullptr;
    const Autocast autocast(autocasts ? std::optional(DType::Float16) : std::nullopt);
    const Tensor logits = forward_to_logits(policy(), batch, batch.inputs.size(1));
    const InLoss scope;
    Tensor nll;
    if (options_.with_nll) {
      const Tensor shifted = contiguous(without_last_token(chosen_half(logits)));
      nll = cross_entropy(flatten(shifted, 0, 1), batch.labels);
    }
    const Tensor log_probs = selective_log_softmax(without_last_token(logits), options_.log_probs);
    return nll ? nll + log_probs : log_probs;
  }

  const ObjectiveOptions& options_;
  std::optional<ReferencePolicy> reference_;
  bool precomputed_ = false;
};

}  // namespace

std::unique_ptr<Objective> make_preference(models::Model& model) {
  return std::make_unique<Preference>(model);
}

}  // namespace dryfit::training
