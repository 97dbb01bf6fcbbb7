#include "fit/trials.h"

#include <algorithm>

#include "core/error.h"
#include "fit/step_time.h"
#include "plan/estimate.h"
#include "plan/planner.h"
#include "plan/shared_memory.h"
#include "plan/variation.h"

namespace dryfit {
namespace {

SimulatedJob simulate_for_verdict(const Job& job) {
  return is_estimated(job) ? simulate_at_most(job) : simulate(job);
}

// Only for hand-written dense decoders in the simplest loops does each tensor come and go exactly
// as in PyTorch. Expandable segments make the order matter little.
bool is_placed_roughly(const Job& job) {
  const bool exact =
      job.model.decoder_only && !job.model.has_experts && !job.model.program &&
      job.parallel.as<Replicated>() != nullptr && job.parallel.split.tensor == 1 &&
      (job.framework == Framework::Transformers || job.framework == Framework::Plain) &&
      !job.evaluation && !job.applied.offload_activations && !job.applied.chunked_loss;
  return !exact && !is_estimated(job) &&
         !parse_allocator_config(job.alloc_conf).expandable_segments;
}

}  // namespace

Trials::Trials(const JobSources& sources, const ModelConfig& model, Margin margin)
    : sources_(sources), model_(model), margin_(margin), start_{sources.read()} {
  start_.job = load_job(start_.settings, model_);
  const SimulatedJob simulated = simulate_for_verdict(start_.job);
  start_.blocks = simulated.blocks;
  start_.vllm = simulated.vllm;
  time_ = step_time(start_.job, simulated);
  done_[""] = judge(start_.job, simulated);
}

std::optional<Job> Trials::job_with(const Changes& changes) const try {
  Job job = load_job(sources_.read(as_flags(changes)), model_);
  if (is_worse(job.diagnostics, start_.job.diagnostics)) return std::nullopt;
  return job;
} catch (const Error&) {
  return std::nullopt;
}

Trial Trials::judge(Job job, const SimulatedJob& simulated) const {
  job.device = beside_host(job.device, simulated.host);
  const Device& card = job.device;
  const Trace& trace = simulated.trace;
  const Bytes margin = margin_.of(job, is_placed_roughly(job));
  Trial trial = {.valid = true,
                 .cost = step_time(job, simulated) / time_,
                 .peak = pack(trace).peak_allocated,
                 .work = std::ssize(trace.events)};
  trial.fits = host_need(job.parallel, simulated.host).verdict() == Verdict::Fits &&
               !simulated.vllm_refusal(job) &&
               trial.peak + card.outside.high + margin <= card.capacity;
  if (!trial.fits || is_estimated(job)) return trial;
  trial.fits = job_fits(job, trace, margin) && fits_with_long_prompts(job);
  // The replays at other lengths are not counted. They come with the trials near the limit, which
  // are the ones that a search must not run out of patience for.
  trial.work *= 2;
  return trial;
}

Trial Trials::run(const Changes& changes) {
  std::string key;
  for (const Change& change : changes)
    key += fmt::format("{}={} ", change.setting.name(), change.to);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = done_.find(key); found != done_.end()) return found->second;
  }
  Trial trial;
  try {
    if (const std::optional<Job> job = job_with(changes))
      trial = judge(*job, simulate_for_verdict(*job));
  } catch (const Error&) {
    trial.valid = false;  // such as adapters for which the model has no layers
  }
  const std::scoped_lock lock(mutex_);
  return done_[key] = trial;
}

Plan Trials::plan(const Changes& changes) const {
  return plan_settings(sources_.read(as_flags(changes)), model_);
}

}  // namespace dryfit
