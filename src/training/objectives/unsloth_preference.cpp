// unsloth/models/dpo.py, and its patches of TRL's KTO. They never hold all logits.

#include "sim/ops.h"
#include "training/objectives/frozen_model.h"
#include "training/objectives/objective.h"
#include "training/unsloth/fused_linear.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;

class UnslothPreference final : public Objective {
 public:
  using Objective::Objective;

  void set_up(const std::function<Engine&()>& make_engine) override {
    const ObjectiveOptions& options = job_.objective;
    if (options.reference != Reference::None && !options.drops_reference) reference_.emplace(job_);
    Objective::set_up(make_engine);
  }

  Tensor loss(const Batch& batch) override {
    const auto score = [&](const Runner& runner) {
      return forward_to(runner, batch, [&](const Tensor& hidden, const models::Module& head) {
        return unsloth::fused_log_probs(job_.device, hidden, head.read(0));
      });
    };
    if (job_.objective.with_kl) {
      const InScoring scope;
      score(policy());
    }
    Tensor own = score(policy());
    if (reference_) reference_->score(policy(), score);
    return own;
  }

 private:
  std::optional<ReferencePolicy> reference_;
};

}  // namespace

std::unique_ptr<Objective> make_unsloth_preference(models::Model& model) {
  return std::make_unique<UnslothPreference>(model);
}

}  // namespace dryfit::training
