#include "training/objectives/frozen_model.h"

#include "training/quantisation.h"
#include "training/shards.h"

namespace dryfit::training {

FrozenModel::FrozenModel(const Job& job, Category category) : model_(job) {
  std::vector<TensorLabel>& tensors = sim::state().trace.tensors;
  const std::size_t first = tensors.size();
  for (models::Parameter* parameter : model_.parts.modules.parameters())
    parameter->trainable = false;
  load_checkpoint(model_);
  if (job.fp32_embeddings == Fp32Embeddings::Yes) upcast_loaded(model_);
  engine_ = make_engine(model_);
  // TRL does not freeze its weights, so autocast keeps their 16-bit copies until a pass ends.
  if (job.parallel.as<Replicated>() != nullptr) {
    for (const models::Parameter* weight : weights_of(model_.parts.modules)) {
      if (weight->dtype == DType::Float32) sim::require_grad(weight->tensor);
    }
  }
  for (TensorLabel& tensor : std::span(tensors).subspan(first)) {
    if (tensor.category == Category::Weights) tensor.category = category;
  }
}

bool place_unless_sharded(const models::Model& model) {
  const Parallelism& parallel = model.parts.job.parallel;
  if (parallel.as<Zero>() != nullptr || parallel.as<Fsdp>() != nullptr) return false;
  move_to_device(model.parts.modules);
  return true;
}

ReferencePolicy::ReferencePolicy(const Job& job) {
  if (job.objective.reference_model)
    copy_.emplace(*job.objective.reference_model, Category::ReferenceModel);
}

}  // namespace dryfit::training
