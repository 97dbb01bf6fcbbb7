#include "plan/estimate.h"

#include <algorithm>

#include "memory/fusion.h"

namespace dryfit {
namespace {

Trace trace_of(Job job, Checkpointing checkpointing) {
  job.checkpointing = checkpointing;
  Trace trace = simulate(job, {training::Repeats::Simulated}).trace;
  if (job.device.runtime == Runtime::Xla) pad_to_tiles(trace);
  return trace;
}

Bytes fused_peak(Trace trace) {
  fuse(trace);
  return pack(trace).peak_allocated;
}

}  // namespace

SimulatedJob simulate_at_most(Job job) {
  const bool xla = is_compiled_by_xla(job);
  if (!xla && job.checkpointing != Checkpointing::Off) job.checkpointing = Checkpointing::Reentrant;
  SimulatedJob simulated = simulate(job, {training::Repeats::Simulated, /*retains_results=*/!xla});
  if (job.device.runtime == Runtime::Xla) pad_to_tiles(simulated.trace);
  return simulated;
}

Assessment estimate(const Job& job, SimulatedJob& simulated, std::optional<Bytes> capacity) {
  const bool xla = is_compiled_by_xla(job);
  const ByteRange& outside = job.device.outside;
  Trace& trace = simulated.trace;
  if (job.device.runtime == Runtime::Xla) pad_to_tiles(trace);
  const Checkpointing as_given =
      job.checkpointing == Checkpointing::Off ? Checkpointing::Off : Checkpointing::Reentrant;
  const Trace retained = xla ? Trace() : simulate_at_most(job).trace;
  const Replay most = pack(xla ? trace : retained, capacity.value_or(kUnlimited) - outside.high);
  const Bytes least = fused_peak(trace_of(job, xla ? Checkpointing::NonReentrant : as_given));
  if (xla) fuse(trace);
  const Replay likely = pack(trace, capacity.value_or(kUnlimited) - outside.typical);

  const Bytes need = likely.peak_allocated;
  Assessment result = {
      .peak = {.allocated = need,
               .reserved = need,
               .device = need + outside.typical,
               .needs_at_least = std::min(least, need) + outside.low,
               .needs_at_most = std::max(most.peak_allocated, need) + outside.high,
               .phase = trace.events[likely.peak_event].phase,
               .event = likely.peak_event},
      .breakdown = break_down(trace, likely, {kProgramShare, outside.typical}),
  };
  if (!capacity) return result;
  result.verdict = result.peak.needs_at_most <= *capacity    ? Verdict::Fits
                   : result.peak.needs_at_least <= *capacity ? Verdict::Tight
                                                             : Verdict::OutOfMemory;
  if (result.verdict == Verdict::Fits) return result;
  if (xla) {
    result.failure = {.requested = need,
                      .tensor = {.bytes = need},
                      .op = "the whole program",
                      .phase = Phase::Compilation};
  } else if (likely.oom) {
    result.failure = describe(trace, *likely.oom);
  } else if (most.oom) {
    result.failure = describe(retained, *most.oom);
    result.failure->event.reset();
  }
  return result;
}

}  // namespace dryfit
