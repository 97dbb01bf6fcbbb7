#include "training/engine.h"

#include "training/tensor_parallel.h"

namespace dryfit::training {

std::unique_ptr<Engine> make_engine(models::Model& model) {
  const Parallelism& parallel = model.parts.job.parallel;
  if (parallel.split.layers != Splitting::Layers::Whole) split_layers(model);
  if (const auto* fsdp = parallel.as<Fsdp>()) return make_fsdp(model, *fsdp);
  const auto* zero = parallel.as<Zero>();
  if (zero == nullptr) return make_replica(model);
  return zero->stage == 3 ? make_zero3(model, *zero) : make_zero(model, *zero);
}

}  // namespace dryfit::training
