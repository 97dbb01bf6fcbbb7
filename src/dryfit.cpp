#include "dryfit.h"

#include "report/report.h"

namespace dryfit {

Answer plan(const std::vector<std::string>& flags) {
  const JobSources sources = JobSources::from_words(flags);
  const Settings settings = sources.read();
  const ModelConfig model = load_model_of(settings);
  const Plan result = plan_settings(settings, model);
  const bool suggests = result.verdict && result.overall() != Verdict::Fits &&
                        settings.get<bool>("suggest_fix") != false;
  return {
      .fits = result.overall() ? std::optional(result.overall() == Verdict::Fits) : std::nullopt,
      .allocated_bytes = result.peak.allocated,
      .reserved_bytes = result.peak.reserved,
      .device_bytes = result.peak.device,
      .text = text_report(result) + (suggests ? best_fix_line(best_fix(sources, model)) : ""),
      .json = json_report(result),
  };
}

Advice fit(const std::vector<std::string>& flags) {
  const FitResult result = fit_words(flags);
  Advice advice = {
      .succeeded = result.succeeded(), .text = text_report(result), .json = json_report(result)};
  for (const Fix& fix : result.fixes) advice.fixes.push_back(fix.args);
  return advice;
}

}  // namespace dryfit
