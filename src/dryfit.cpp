#include "dryfit.h"

#include "input/flags.h"
#include "report/report.h"

namespace dryfit {

Answer plan(const std::vector<std::string>& flags) {
  const Plan result = plan_settings(parse_flags(flags));
  return {
      .fits = result.verdict ? std::optional(*result.verdict == Verdict::Fits) : std::nullopt,
      .allocated_bytes = result.peak.allocated,
      .reserved_bytes = result.peak.reserved,
      .device_bytes = result.peak.device,
      .text = text_report(result),
      .json = json_report(result),
  };
}

}  // namespace dryfit
