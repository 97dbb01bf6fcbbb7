#include "training/objectives/objective.h"

#include "job/releases.h"
#include "sim/ops.h"
#include "training/objectives/swift_passes.h"

namespace dryfit::training {
namespace {

using namespace sim;

// The model's own loss.
class Supervised final : public Objective {
 public:
  using Objective::Objective;

  Tensor loss(const models::Batch& batch) override {
    const models::Output output = forward(policy(), batch);
    if (job_.framework == Framework::Trl && job_.trl >= trl_since::kTokenAccuracy &&
        !output.logits.empty()) {
      const InLoss scope;
      const Tensor& logits = output.logits.front();
      contiguous(slice(logits, 1, logits.size(1) - 1));  // SFTTrainer's copy, for the accuracy
    }
    return output.loss;
  }
};

// RewardTrainer's loss is of one number a text, and too small to count.
class PairwiseReward final : public Objective {
 public:
  using Objective::Objective;

  Tensor loss(const models::Batch& batch) override { return forward_to_scores(policy(), batch); }
};

void disable_dropout(models::Modules& modules) {
  for (models::Module& module : modules) {
    if (module.class_name != "Dropout") continue;
    module.add_hook(
        {models::Hook::Level::Replacement, [](const models::Call& call) { return call.inputs; }});
  }
}

}  // namespace

std::unique_ptr<Objective> make_objective(models::Model& model) {
  const Job& job = model.parts.job;
  const Method method = job.objective.method;
  if (job.objective.disables_dropout) disable_dropout(model.parts.modules);
  if (job.task == Task::Embedding) return make_contrastive(model);
  if (job.objective.code == LossCode::Swift && job.task == Task::CausalLm) return make_swift(model);
  if (job.objective.code == LossCode::LlamaFactory ||
      job.objective.code == LossCode::LlamaFactoryV1)
    return make_llama_factory(model);
  if (method == Method::Sft) return std::make_unique<Supervised>(model);
  if (method == Method::Reward) return std::make_unique<PairwiseReward>(model);
  if (method == Method::Gkd) return make_gkd(model);
  if (job.objective.code == LossCode::Unsloth && !generates(method))
    return make_unsloth_preference(model);
  return generates(method) ? make_on_policy(model) : make_preference(model);
}

}  // namespace dryfit::training
