#include "training/passes.h"

#include "core/error.h"
#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Output;

// Accelerate's copies of every 16-bit output.
Output converted_to_fp32(const Job& job, const Output& output) {
  const InLoss scope;
  Output converted = output;
  for (Tensor& logits : converted.logits) logits = to(logits, DType::Float32);
  if (job.transformers >= transformers_since::kCacheObjectInOutput) return converted;
  state().site.category = Category::KvCache;
  for (Tensor& cached : converted.cache.tensors) cached = to(cached, DType::Float32);
  return converted;
}

// _DDPSink, where DDP looks for unused parameters.
bool copies_outputs(const Job& job) {
  const auto* ddp = job.parallel.as<Ddp>();
  return ddp != nullptr && ddp->finds_unused_parameters && state().grad_enabled;
}

Output copied(Output output) {
  const InLoss scope;
  const std::vector<Tensor> originals = output.logits;
  for (Tensor& logits : output.logits) logits = clone(logits);
  return output;
}

Output through_wrappers(const Runner& runner, const models::Batch& batch, bool gives_logits) {
  const Job& job = runner.job();
  runner.engine.begin_forward();
  const std::optional<DType> dtype =
      runner.through_accelerate ? job.forward_autocast() : std::nullopt;
  std::optional<Autocast> autocast;
  // A trainer may have put its own around the call, whose cache then lasts longer.
  if (!state().autocast) autocast.emplace(dtype);
  Output output = runner.model.forward(batch);
  autocast.reset();
  if (gives_logits) output.logits = {std::exchange(output.loss, {})};
  if (dtype && job.uses_trainer()) output = converted_to_fp32(job, output);
  if (copies_outputs(job)) output = copied(std::move(output));
  runner.engine.end_forward();
  return output;
}

Output ending_with(const Runner& runner, const models::Batch& batch, const HeadFunction& end,
                   bool gives_logits) {
  const Scoped hook(runner.model.parts.hooks.head_and_loss,
                    [&](const Tensor& hidden, const models::Module& head, const Tensor&) {
                      return end(hidden, head);
                    });
  return through_wrappers(runner, batch, gives_logits);
}

}  // namespace

Output forward(const Runner& runner, const models::Batch& batch) {
  return through_wrappers(runner, batch, false);
}

Tensor forward_to(const Runner& runner, const models::Batch& batch, const HeadFunction& end) {
  return ending_with(runner, batch, end, false).loss;
}

Output forward_returning(const Runner& runner, const models::Batch& batch,
                         const HeadFunction& end) {
  return ending_with(runner, batch, end, true);
}

BeforeHead forward_to_head(const Runner& runner, const models::Batch& batch) {
  BeforeHead found;
  found.hidden = forward_to(runner, batch, [&](const Tensor& hidden, const models::Module& head) {
    found.head = &head;
    return hidden;
  });
  return found;
}

Output forward_with_no_labels(const Runner& runner, const models::Batch& batch, std::int64_t kept) {
  const auto logits = [&](const Tensor& hidden, const models::Module& head) {
    return models::adjust_logits(runner.job().model, head(slice(hidden, 1, kept)));
  };
  return forward_returning(runner, batch, logits);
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

}  // namespace dryfit::training
