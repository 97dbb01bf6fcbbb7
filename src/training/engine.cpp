#include "training/engine.h"

namespace dryfit::training {

std::unique_ptr<Engine> make_engine(models::Model& model) {
  const Parallelism& parallel = model.parts.job.parallel;
  if (const auto* fsdp = parallel.as<Fsdp>()) return make_fsdp(model, *fsdp);
  const auto* zero = parallel.as<Zero>();
  if (zero == nullptr) return make_replica(model);
  return zero->stage == 3 ? make_zero3(model, *zero) : make_zero(model, *zero);
}

}  // namespace dryfit::training
