#include <nlohmann/json.hpp>

#include "report/report.h"

namespace dryfit {
namespace {

using Json = nlohmann::ordered_json;

Json verdict_of(const Plan& plan) {
  if (!plan.verdict) return nullptr;
  return *plan.verdict == Verdict::Fits    ? "fits"
         : *plan.verdict == Verdict::Tight ? "tight"
                                           : "oom";
}

Json failure_of(const Plan& plan) {
  if (!plan.failure) return nullptr;
  const Failure& failure = *plan.failure;
  const Shape& shape = failure.tensor.shape;
  return {
      {"requested_bytes", failure.requested},
      {"tensor_bytes", failure.tensor.bytes},
      {"allocated_bytes", failure.allocated},
      {"tensor", tensor_name(failure)},
      {"shape", std::vector(shape.begin(), shape.end())},
      {"dtype", name_of(failure.tensor.dtype)},
      {"phase", name_of(failure.phase)},
      {"step", failure.step},
  };
}

}  // namespace

std::string json_report(const Plan& plan) {
  const Peak& peak = plan.peak;
  Json report = {
      {"schema", 1},
      {"verdict", verdict_of(plan)},
      {"capacity_bytes", plan.verdict ? Json(plan.job.device.capacity) : Json()},
      {"peak",
       {{"allocated_bytes", peak.allocated},
        {"reserved_bytes", peak.reserved},
        {"device_bytes", peak.device},
        {"range_bytes", {peak.needs_at_least, peak.needs_at_most}},
        {"phase", name_of(peak.phase)}}},
      {"breakdown", Json::array()},
      {"parameters", {{"total", plan.parameters.total}, {"trainable", plan.parameters.trainable}}},
      {"oom", failure_of(plan)},
      {"assumptions", Json::array()},
      {"warnings", all_warnings(plan.job)},
      {"cards", plan.verdict ? Json() : Json::array()},
  };
  for (const Share& share : plan.breakdown) {
    report["breakdown"].push_back({{"name", share.name}, {"bytes", share.bytes}});
  }
  for (const auto& [setting, value, why] : plan.job.assumptions) {
    report["assumptions"].push_back({{"setting", setting}, {"value", value}, {"why", why}});
  }
  for (const Device& card : plan.cards) report["cards"].push_back(card.id);
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace dryfit
