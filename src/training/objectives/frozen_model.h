#pragma once

#include "training/passes.h"

namespace dryfit::training {

// A model that only scores texts: a reference, a teacher or a reward model.
class FrozenModel {
 public:
  // Loads it. Its weights are reported under `category`.
  FrozenModel(const Job& job, Category category);

  Runner runner() { return {model_, *engine_}; }
  Bytes offloaded() const { return engine_->offloaded; }

 private:
  models::Model model_;
  std::unique_ptr<Engine> engine_;
};

// The Trainer moves the model to its device before the others are loaded, unless its engine will.
// Returns whether it did.
bool place_unless_sharded(const models::Model& model);

// torch.no_grad(), for a pass of such a model or of the trained one in its place.
struct InScoring {
  sim::Scoped<bool> recording = sim::no_grad();
  sim::Scoped<Phase> phase{sim::state().phase, sim::state().phase == Phase::Evaluation
                                                   ? Phase::Evaluation
                                                   : Phase::Scoring};
};

// What a trainer holds the model against: a copy, or the model itself with its adapters off.
class ReferencePolicy {
 public:
  explicit ReferencePolicy(const Job& job);

  // Calls `pass` with the reference's Runner.
  template <typename Pass>
  auto score(const Runner& policy, Pass pass) {
    const InScoring scope;
    const sim::Scoped adapters(policy.model.parts.modules.adapters_on, false);
    const sim::Scoped training(sim::state().training, sim::state().training && !copy_);
    return pass(copy_ ? copy_->runner() : policy);
  }

  Bytes offloaded() const { return copy_ ? copy_->offloaded() : 0; }

 private:
  std::optional<FrozenModel> copy_;
};

}  // namespace dryfit::training
