#include "fit/step_time.h"

#include <algorithm>
#include <span>

#include "fit/generation_time.h"
#include "job/optimizer_kinds.h"

namespace dryfit {
namespace {

// An A100 80GB's data sheet, in operations or bytes a second and in one direction.
constexpr double kHalfFlops = 312e12;
constexpr double kFloatFlops = 19.5e12;
// Orders of magnitude: one rank's share of the host's memory, and the seconds to start something.
constexpr double kHostRate = 25e9;
constexpr double kKernelStart = 5e-6;
constexpr double kCollectiveStart = 50e-6;

double kernels(const Trace& trace, const training::FirstPass& pass) {
  double seconds = 0;
  for (std::size_t i = pass.first_operator; i < pass.end_operator; ++i) {
    const Operator& op = trace.operators[i];
    const auto operands =
        std::span(trace.operands).subspan(op.first_operand, op.inputs + op.outputs);
    double bytes = 0;
    bool half = false;
    for (const TensorId id : operands) {
      bytes += static_cast<double>(trace.tensors[id].bytes);
      half |= is_half(trace.tensors[id].dtype);
    }
    const double arithmetic = op.flops / (half ? kHalfFlops : kFloatFlops);
    seconds += op.repeats * (std::max(arithmetic, bytes / kMemoryRate) + kKernelStart);
  }
  return seconds;
}

// How many times a step reads or writes something of the size of the trained weights.
double optimizer_passes(Optimizer optimizer) {
  using Rule = OptimizerKind::Rule;
  const Rule rule = kind_of(optimizer).rule;
  if (rule == Rule::Sgd) return 3;
  const bool fused =
      rule == Rule::FusedAdamW || rule == Rule::Bitsandbytes || rule == Rule::Torchao;
  return fused ? 7 : 20;  // or a kernel for each term
}

// What a strategy moves in a step, in bytes for each rank.
struct Traffic {
  double between_devices = 0;
  double to_host = 0;
  double collectives = 0;
  double optimizer_share = 1;  // of the trained weights
  bool optimizer_on_host = false;
};

Traffic traffic_of(const Job& job, double weights, double gradients) {
  const auto passes = static_cast<double>(job.accumulation);
  const auto ranks = static_cast<double>(job.parallel.ranks);
  // Forward and backward each gather the weights, and gradients are scattered.
  const double resharded = passes * (2 * weights + gradients);
  if (const Fsdp* fsdp = job.parallel.as<Fsdp>()) {
    const double moved = resharded - (fsdp->reshard_after_forward ? 0 : passes * weights);
    const auto shards = static_cast<double>(fsdp->shards);
    return {moved, fsdp->offload ? moved / shards : 0, 0, 1 / shards, fsdp->offload};
  }
  const Zero* zero = job.parallel.as<Zero>();
  if (zero == nullptr) return {2 * gradients};
  const double reduced = (zero->stage >= 2 ? passes : 1) * gradients;
  const double buckets = reduced / static_cast<double>(size_of(job.dtype) * zero->reduce_bucket);
  // With overlap, half of a reduction is taken to hide behind backward.
  const double moved =
      (zero->stage == 3 ? resharded : reduced + gradients) - (zero->overlap ? reduced / 2 : 0);
  return {moved,
          ((zero->offload_optimizer ? reduced + gradients : 0) +
           (zero->offload_parameters ? 2 * passes * weights : 0)) /
              ranks,
          buckets, 1 / ranks, zero->offload_optimizer};
}

}  // namespace

double step_time(const Job& job, const SimulatedJob& simulated) {
  const auto passes = static_cast<double>(job.accumulation);
  const auto ranks = static_cast<double>(job.parallel.ranks);
  const auto trained = static_cast<double>(simulated.parameters.trainable);
  const double gradients =
      trained * static_cast<double>(size_of(job.lora ? job.lora->dtype : job.dtype));
  const double weights = static_cast<double>(simulated.parameters.total) *
                         static_cast<double>(size_of(job.autocast.value_or(job.dtype)));
  const Traffic traffic = traffic_of(job, weights, gradients);

  const double pass = kernels(simulated.trace, simulated.pass) +
                      2 * static_cast<double>(simulated.pass.offloaded) / kPcieRate;
  const double summing = (passes - 1) * 3 * gradients / kMemoryRate;
  const double stepped = job.parallel.as<Zero>() != nullptr ? 4 * trained : gradients;
  const double update =
      optimizer_passes(traffic.optimizer_on_host ? Optimizer::FusedAdamW : job.optimizer) *
      stepped * traffic.optimizer_share / (traffic.optimizer_on_host ? kHostRate : kMemoryRate);
  const double exchange =
      (traffic.between_devices / kLinkRate + traffic.collectives * kCollectiveStart) * (ranks - 1) /
      ranks;
  return passes * pass + summing + update + exchange + traffic.to_host / kPcieRate +
         generation_time(job, simulated);
}

}  // namespace dryfit
