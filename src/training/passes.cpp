#include "training/passes.h"

#include "core/error.h"
#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Output;

Phase loss_phase() { return state().phase == Phase::Forward ? Phase::Loss : state().phase; }

// Accelerate's copies of every 16-bit output.
Output converted_to_fp32(const Job& job, const Output& output) {
  const Scoped phase(state().phase, loss_phase());
  const Scoped site(state().site, {0, Category::Logits});
  Output converted = output;
  for (Tensor& logits : converted.logits) logits = to(logits, DType::Float32);
  if (job.transformers >= transformers_since::kCacheObjectInOutput) return converted;
  state().site.category = Category::KvCache;
  for (Tensor& cached : converted.cache.tensors) cached = to(cached, DType::Float32);
  return converted;
}

// The Trainer has DDP look for unused parameters, unless a bare model is checkpointed. DDP then
// returns copies.
bool copies_outputs(const Job& job) {
  return job.parallel.as<Ddp>() != nullptr && job.uses_trainer() && state().grad_enabled &&
         (job.checkpointing == Checkpointing::Off || job.lora);
}

Output copied(Output output) {
  const Scoped phase(state().phase, loss_phase());
  const Scoped site(state().site, {0, Category::Logits});
  const std::vector<Tensor> originals = output.logits;
  for (Tensor& logits : output.logits) logits = clone(logits);
  return output;
}

Output under_autocast(const models::Model& model, const models::Batch& batch) {
  const Autocast autocast(model.parts.job.forward_autocast());
  return model.forward(batch);
}

}  // namespace

Output forward(const models::Model& model, Engine& engine, const models::Batch& batch) {
  const Job& job = model.parts.job;
  engine.begin_forward();
  Output output = under_autocast(model, batch);
  if (job.forward_autocast() && job.uses_trainer()) output = converted_to_fp32(job, output);
  if (copies_outputs(job)) output = copied(std::move(output));
  engine.end_forward();
  return output;
}

void backward_from(Engine& engine, const Tensor& loss) {
  if (!loss.requires_grad()) {
    throw Error("no trainable parameter reaches the loss. Check the modules that you named.");
  }
  const Scoped phase(state().phase, Phase::Backward);
  const Scoped site(state().site, {0, Category::Temporaries});
  engine.begin_backward();
  backward(loss, empty_like("grad", loss));
  engine.end_backward();
}

Tensor compute_loss(const models::Model& model, Engine& engine, const models::Batch& batch) {
  const Job& job = model.parts.job;
  const Output output = forward(model, engine, batch);
  if (job.framework == Framework::Trl && job.trl >= trl_since::kTokenAccuracy &&
      !output.logits.empty()) {
    const Scoped phase(state().phase, loss_phase());
    const Scoped site(state().site, {0, Category::Logits});
    const Tensor& logits = output.logits.front();
    contiguous(slice(logits, 1, logits.size(1) - 1));
  }
  return output.loss;
}

}  // namespace dryfit::training
