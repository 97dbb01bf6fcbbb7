#include "dryfit.h"

#include "input/job_sources.h"
#include "report/report.h"

namespace dryfit {

Answer plan(const std::vector<std::string>& flags) {
  const Plan result = plan_settings(read_job(flags));
  return {
      .fits = result.overall() ? std::optional(result.overall() == Verdict::Fits) : std::nullopt,
      .allocated_bytes = result.peak.allocated,
      .reserved_bytes = result.peak.reserved,
      .device_bytes = result.peak.device,
      .text = text_report(result),
      .json = json_report(result),
  };
}

}  // namespace dryfit
