#include "fit/lever.h"

namespace dryfit {
namespace {

using enum Lever::Kind;

Lever smaller(const Start& start, SettingKey setting, std::int64_t elements) {
  Lever lever = {Amount};
  for (const std::int64_t size : {500'000'000, 200'000'000, 50'000'000, 10'000'000}) {
    if (size < elements) lever.options.push_back({{start.change(setting, size)}});
  }
  return lever;
}

// Each stage from the job's own, with each thing that it can offload.
Lever strategy(const Start& start) {
  const Job& job = start.job;
  const Zero now =
      job.parallel.as<Zero>() != nullptr ? *job.parallel.as<Zero>() : Zero{.stage = -1};
  const bool several = job.parallel.ranks > 1;
  // Quantised weights can be sharded only if they were loaded for it.
  const bool shards_weights = job.quantisation == Quantisation::None || now.stage == 3;
  const bool offloads = !job.device.shares_host_memory && job.device.runtime != Runtime::Gaudi &&
                        job.optimizer <= Optimizer::FusedAdamW;
  // DeepSpeed casts the model, and keeps fp32 copies only of what it trains.
  const bool rounds_frozen_weights = now.stage < 0 && job.dtype == DType::Float32 && job.autocast &&
                                     job.quantisation == Quantisation::None &&
                                     (job.lora || !job.trainable_modules.empty());
  const Effect effect = rounds_frozen_weights ? Effect::Precision : Effect::SameTraining;
  Lever lever = {Trade};
  for (int stage = now.stage == 1 ? 1 : std::max(now.stage, 2); stage <= (shards_weights ? 3 : 2);
       ++stage) {
    Changes changes;
    if (stage != now.stage) changes.push_back(start.change("zero_stage", stage));
    if (several && !changes.empty()) lever.options.push_back({changes, effect});
    if (offloads && !now.offload_optimizer) {
      changes.push_back(start.change("offload_optimizer", "cpu"));
      if (several || stage < 3 || now.stage == 3) lever.options.push_back({changes, effect});
    }
    if (offloads && stage == 3 && !now.offload_parameters) {
      changes.push_back(start.change("offload_param", "cpu"));
      lever.options.push_back({changes, effect});
    }
  }
  if (several && shards_weights && now.stage < 0 && job.device.runtime != Runtime::Gaudi)
    lever.options.push_back({{start.change("fsdp", "full_shard auto_wrap")}});
  return lever;
}

std::vector<Lever> fsdp_levers(const Start& start, const Fsdp& fsdp) {
  const Change full =
      start.change("fsdp", fsdp.offload ? "full_shard auto_wrap offload" : "full_shard auto_wrap");
  Lever sharding = {Choice};
  if (!fsdp.reshard_after_forward || !fsdp.wrap_blocks || fsdp.shards < start.job.parallel.ranks)
    sharding.options.push_back({{full}});
  if (!fsdp.offload)
    sharding.options.push_back({{start.change("fsdp", "full_shard auto_wrap offload")}});
  std::vector<Lever> levers = {sharding};
  if (!fsdp.wrap_blocks)
    levers.push_back(
        {Choice, {{{start.change("fsdp_auto_wrap_policy", "transformer_based_wrap")}}}});
  if (!fsdp.offload) levers.push_back({Choice, {{{start.change("fsdp_offload_params", "true")}}}});
  return levers;
}

}  // namespace

std::vector<Lever> sharding_levers(const Start& start) {
  const Job& job = start.job;
  if (is_compiled_by_xla(job)) return {};
  if (const Fsdp* fsdp = job.parallel.as<Fsdp>()) return fsdp_levers(start, *fsdp);
  // A cached loss runs backward itself, which ZeRO and FSDP are not ready for.
  if (job.task == Task::Embedding && job.parallel.as<Zero>() == nullptr) return {};
  std::vector<Lever> levers = {strategy(start)};
  const Zero* zero = job.parallel.as<Zero>();
  if (zero == nullptr) return levers;
  levers.push_back(smaller(start, "reduce_bucket_size", zero->reduce_bucket));
  if (zero->stage == 3) {
    levers.push_back(smaller(start, "stage3_max_reuse_distance", zero->max_reuse_distance));
    levers.push_back(smaller(start, "stage3_prefetch_bucket_size", zero->prefetch_bucket));
    levers.push_back(smaller(start, "sub_group_size", zero->sub_group));
  } else if (zero->overlap) {
    levers.push_back({Choice, {{{start.change("overlap_comm", "false")}}}});
  }
  return levers;
}

}  // namespace dryfit
