// A device that holds all its layers' weights: alone, as one rank of DistributedDataParallel, or as
// one of a tensor-parallel group.

#include <map>
#include <optional>

#include "training/engine.h"
#include "training/optimizers.h"
#include "training/shards.h"

namespace dryfit::training {
namespace {

using namespace sim;

// A second copy of every gradient, in buckets of at least 25 MiB but for the first.
std::vector<Tensor> make_buckets(const Parameters& parameters) {
  std::vector<Tensor> buckets;
  std::map<DType, std::int64_t> open;
  const auto close = [&](DType dtype) {
    buckets.push_back(
        flat_buffer("DDP bucket", Category::Communication, std::exchange(open[dtype], 0), dtype));
  };
  for (auto at = parameters.rbegin(); at != parameters.rend(); ++at) {
    const models::Parameter& parameter = **at;
    if (!parameter.trainable) continue;
    const Bytes bytes =
        (open[parameter.dtype] += parameter.shape.numel()) * size_of(parameter.dtype);
    if (bytes >= (buckets.empty() ? 1 : 25) * kMiB) close(parameter.dtype);
  }
  for (const auto& [dtype, elements] : open) close(dtype);
  return buckets;
}

class Replica final : public Engine {
 public:
  Replica(const Job& job, const Parameters& parameters) : updater_(job, parameters) {
    if (job.uses_trainer()) state().empty_cache();  // Accelerator.free_memory
    if (job.steps_in_backward)
      hook_.emplace(state().on_gradient, [this](Node& leaf) { updater_.step_alone(leaf); });
    if (job.parallel.as<Ddp>() == nullptr) return;
    broadcast(parameters);
    buckets_ = make_buckets(parameters);
    if (!job.parallel.as<Ddp>()->gradient_as_bucket_view || hook_) return;
    has_views_ = true;
    // Reducer::mark_variable_ready_dense, which no_sync passes by.
    hook_.emplace(state().on_gradient, [this, waits = job.parallel.no_sync](Node& leaf) {
      Tensor& grad = leaf.leaf_grad;
      if (grad && (last_micro_batch || !waits)) grad = placeholder(grad.shape(), grad.dtype());
    });
  }

  void step() override { updater_.step(); }
  void zero_grad() override { updater_.zero_grad(); }
  bool passes_are_alike() const override { return !has_views_; }
  Bytes paged_bytes() const override { return updater_.paged_bytes(); }

 private:
  Updater updater_;
  std::vector<Tensor> buckets_;
  bool has_views_ = false;
  std::optional<Scoped<std::function<void(Node&)>>> hook_;
};

}  // namespace

std::unique_ptr<Engine> make_replica(models::Model& model) {
  move_to_device(model.parts.modules);
  return std::make_unique<Replica>(model.parts.job, model.parts.modules.parameters());
}

}  // namespace dryfit::training
