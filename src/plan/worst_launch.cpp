#include "plan/worst_launch.h"

#include "core/error.h"
#include "plan/plan.h"

namespace dryfit {

LoadedJob load_worst(const JobSources& sources) {
  const std::vector<JobSources> launches = sources.each_launch();
  if (launches.size() == 1) return {sources, load_model_of(sources.read())};

  std::map<std::optional<std::string>, ModelConfig> models;
  std::optional<LoadedJob> worst;
  std::pair<std::optional<Verdict>, Bytes> most;
  Diagnostics doubts;
  std::exception_ptr first_refusal;
  for (const JobSources& launch : launches) {
    try {
      const Settings settings = launch.read();
      const auto name = settings.get<std::string>("model");
      if (!models.contains(name)) models.emplace(name, load_model_of(settings));
      const Plan plan = plan_within_guards(settings, models.at(name));
      for (const auto& [key, why] : plan.unsure)
        doubts.push_back(unsure(Code::NotModelled, key, why));
      const std::pair need(plan.as_read(), plan.peak.needs_at_most);
      if (worst && need <= most) continue;
      most = need;
      worst = {launch, models.at(name)};
    } catch (const Error& error) {
      if (!first_refusal) first_refusal = std::current_exception();
      doubts.push_back(
          unsure(Code::NotModelled, "launch",
                 fmt::format("Another job of the script has no plan: {}", error.what())));
    }
  }
  if (!worst) std::rethrow_exception(first_refusal);

  // Its own doubts come afresh with each reading, and a fix may end them.
  const Plan own = plan_settings(worst->sources.read(), worst->model);
  for (Diagnostic& doubt : doubts) {
    if (std::ranges::count(own.unsure, Doubt{doubt.key, doubt.text}) == 0)
      worst->sources.add(std::move(doubt));
  }
  worst->sources.add(
      note(Code::UpperBound,
           fmt::format("The script may start {} jobs. This is the one that needs most.",
                       launches.size())));
  return std::move(*worst);
}

LoadedJob load_for_search(const JobSources& sources) {
  LoadedJob job = load_worst(sources);
  if (job.model.program) plan_within_guards(job.sources.read(), job.model);
  return job;
}

}  // namespace dryfit
