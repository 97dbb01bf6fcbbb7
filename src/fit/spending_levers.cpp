#include "fit/lever.h"

namespace dryfit {
namespace {

using enum Lever::Kind;

Lever less_checkpointing(const Start& start) {
  const Job& job = start.job;
  const bool flagged = job.checkpointing != Checkpointing::Off;
  const Changes off =
      flagged ? Changes{start.change("gradient_checkpointing", "false")} : Changes{};
  Lever lever = {Amount};
  const std::int64_t now =
      flagged ? start.blocks.all : std::min(job.applied.checkpoint_blocks, start.blocks.all);
  for (std::int64_t count = now - 1; count >= 0; --count) {
    Changes changes = off;
    if (count != job.applied.checkpoint_blocks)
      changes.push_back(start.change("checkpoint_blocks", count));
    lever.options.push_back({changes});
  }
  return lever;
}

Lever larger_micro_batch(const Start& start) {
  const Job& job = start.job;
  Lever lever = {Amount};
  if (job.task == Task::Embedding) {
    for (std::int64_t mini = 2 * job.contrastive.mini_batch; mini > 0 && mini <= job.batch;
         mini *= 2)
      lever.options.push_back({{start.change("mini_batch_size", mini)}});
    return lever;
  }
  for (std::int64_t factor = 2; factor <= job.accumulation; ++factor) {
    if (job.accumulation % factor == 0)
      lever.options.push_back({resplit(start, job.batch * factor)});
  }
  return lever;
}

}  // namespace

std::vector<Lever> spending_levers(const Start& start) {
  const Job& job = start.job;
  std::vector<Lever> levers;
  const auto offer = [&](bool on, SettingKey setting, const char* to) {
    if (on) levers.push_back({Amount, {{{start.change(setting, to)}}}});
  };
  if (const Zero* zero = job.parallel.as<Zero>()) {
    offer(zero->offload_parameters, "offload_param", "none");
    offer(zero->offload_optimizer, "offload_optimizer", "none");
    offer(zero->stage == 3, "zero_stage", "2");
  }
  if (const Fsdp* fsdp = job.parallel.as<Fsdp>())
    offer(fsdp->offload, "fsdp_offload_params", "false");
  offer(job.applied.offload_activations, "offload_activations", "false");
  levers.push_back(less_checkpointing(start));
  offer(job.applied.chunked_loss, "chunked_loss", "false");
  levers.push_back(larger_micro_batch(start));
  return levers;
}

}  // namespace dryfit
