#pragma once

// What a loop trains for. It is TRL's or the Trainer's compute_loss, with what that needs around
// it.

#include <memory>

#include "job/vllm.h"
#include "training/passes.h"

namespace dryfit::training {

class Objective {
 public:
  explicit Objective(models::Model& model) : model_(model), job_(model.parts.job) {}
  virtual ~Objective() = default;

  // Before the first step. It is given the function that makes the model's engine, since a trainer
  // does some things before that and some after.
  virtual void set_up(const std::function<Engine&()>& make_engine) { engine_ = &make_engine(); }

  // What the data loader puts on the device for `samples`.
  virtual models::Batch make_batch(std::int64_t samples) const {
    return models::make_batch(job_, samples * job_.objective.texts_in_sample());
  }
  // Trainer._prepare_inputs, for the micro-batch at `place` in its step, or for one of evaluation.
  virtual void prepare_to_train(std::size_t /*place*/) {}
  virtual void prepare_to_evaluate(const models::Batch& /*batch*/) {}

  // With nothing else of the model's output left alive.
  virtual sim::Tensor loss(const models::Batch& batch) = 0;
  virtual void train_on(const models::Batch& batch) { backward_from(*engine_, loss(batch)); }

  Runner policy() const { return {model_, *engine_}; }

  std::optional<VllmNeed> vllm;  // where that is on this card
  Bytes offloaded = 0;           // by the other models

 protected:
  models::Model& model_;
  const Job& job_;
  Engine* engine_ = nullptr;
};

std::unique_ptr<Objective> make_objective(models::Model& model);

// Each has a file of its name.
std::unique_ptr<Objective> make_contrastive(models::Model& model);
std::unique_ptr<Objective> make_gkd(models::Model& model);
std::unique_ptr<Objective> make_llama_factory(models::Model& model);
std::unique_ptr<Objective> make_preference(models::Model& model);
std::unique_ptr<Objective> make_on_policy(models::Model& model);
std::unique_ptr<Objective> make_unsloth_preference(models::Model& model);

}  // namespace dryfit::training
