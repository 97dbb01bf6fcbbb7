#include "job/resolve.h"

#include <fmt/format.h>

#include "job/defaults.h"
#include "job/warnings.h"

namespace dryfit {

std::optional<Assumption> settle_outside_memory(const Settings& settings, std::int64_t ranks,
                                                Device& card) {
  ByteRange& outside = card.outside;
  if (const auto given = settings.get<Bytes>("outside_memory")) {
    outside = {*given, *given, *given};
    return std::nullopt;
  }
  if (card.runtime == Runtime::Gaudi)
    return std::nullopt;  // its capacity is already that of the pool
  if (card.runtime == Runtime::Xla)
    return Assumption{"outside_memory", format_bytes(outside.typical), "the compiled program"};
  if (ranks > 1) {
    outside = {outside.low + kNcclMemory.low, outside.typical + kNcclMemory.typical,
               outside.high + kNcclMemory.high};
  }
  return Assumption{
      "outside_memory", format_bytes(outside.typical),
      fmt::format("the CUDA context{}: {} to {} on this card", ranks > 1 ? " and NCCL" : "",
                  format_bytes(outside.low), format_bytes(outside.high))};
}

Job resolve_job(const Settings& settings, ModelConfig model, Device device, std::int64_t ranks) {
  Job job{.model = std::move(model), .device = std::move(device), .parallel = {.ranks = ranks}};
  Defaults defaults(settings, job);
  resolve_framework(defaults);
  resolve_parallelism(defaults);
  resolve_data(defaults);
  resolve_method(defaults);
  job.alloc_conf = defaults.value<std::string>("alloc_conf");
  if (const auto assumed = settle_outside_memory(settings, ranks, job.device))
    job.assumptions.push_back(*assumed);
  if (job.framework == Framework::Keras && job.device.runtime != Runtime::Xla &&
      !settings.has("outside_memory")) {
    job.device.outside.typical = job.device.outside.high = job.device.capacity / 4;
    std::erase_if(job.assumptions,
                  [](const Assumption& old) { return old.setting == "outside_memory"; });
    defaults.assume("outside_memory", format_bytes(job.device.outside.high),
                    "JAX takes only three quarters of a card");
  }
  if (job.model.experts)
    defaults.assume("routing", "even", "tokens spread evenly over the experts");
  for (std::string& warning : foreseeable_failures(job)) job.warnings.push_back(std::move(warning));
  return job;
}

}  // namespace dryfit
