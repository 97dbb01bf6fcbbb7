#include "dryfit.h"

#include "report/report.h"

namespace dryfit {

Answer plan(const std::vector<std::string>& flags) {
  const PlannedJob job = plan_words(flags);
  const Plan& result = job.plan;
  return {
      .fits = result.overall() ? std::optional(result.overall() == Verdict::Fits) : std::nullopt,
      .allocated_bytes = result.peak.allocated,
      .reserved_bytes = result.peak.reserved,
      .device_bytes = result.peak.device,
      .text = text_report(job),
      .json = json_report(job),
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
