#include "plan/plan.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/model_source.h"
#include "job/resolve.h"
#include "plan/planner.h"

namespace dryfit {
namespace {

// Whose kernels are assumed when the user names no card.
constexpr std::string_view kReferenceCard = "a100-80gb";
}  // namespace

void Plan::add(const Diagnostic& diagnostic) {
  if (diagnostic.severity != Severity::Unsure) return warnings.push_back(diagnostic.text);
  const Doubt doubt = {diagnostic.key, diagnostic.text};
  if (std::ranges::count(unsure, doubt) == 0) unsure.push_back(doubt);
}

ModelConfig load_model_of(const Settings& settings) {
  const auto model = settings.get<std::string>("model");
  if (!model) {
    throw Error(
        "--model is missing. Give a Hub id, a folder or a config.json; `dryfit models` lists those "
        "built in.");
  }
  return load_model(*model);
}

Job load_job(const Settings& settings, const ModelConfig& model) {
  const Hardware hardware =
      parse_hardware(settings.get<std::string>("gpu").value_or(std::string(kReferenceCard)));
  const auto processes = settings.get<std::int64_t>("num_processes");
  const bool differ = hardware.counted && processes && processes != hardware.count;
  if (differ && settings.is_flag("num_processes")) {
    throw Error("--gpu has {} devices, and --num_processes {}. Give one number.", hardware.count,
                *processes);
  }
  Device device = hardware.device;
  device.capacity = settings.get<Bytes>("capacity").value_or(device.capacity);
  Job job = resolve_job(settings, model, device,
                        hardware.counted ? hardware.count : processes.value_or(1));
  if (differ && settings.is_given("num_processes")) {
    job.diagnostics.push_back(
        note(Code::DeviceCount,
             fmt::format("Planned for the {} devices of --gpu, although {} gives {}.",
                         hardware.count, settings.spelling("num_processes"), *processes)));
  }
  if (differ && !settings.is_given("num_processes") && !settings.is_ignored("num_processes")) {
    job.diagnostics.push_back(unsure(Code::DeviceCount, "num_processes",
                                     "The line starts one process, which makes the Trainer use "
                                     "DataParallel. That is not modelled, and "
                                     "needs more on the first device. This is for a process on "
                                     "each device, as under torchrun."));
  }
  return job;
}

Plan plan_settings(const Settings& settings, const ModelConfig& model) {
  Job job = load_job(settings, model);
  const bool has_card = settings.has("gpu");
  if (!has_card)
    job.assumptions.push_back(
        {"gpu", job.device.id, "no card given; its kernels and context stand in"});
  Plan result = has_card ? plan_job(job) : plan_at(job, std::nullopt);
  if (!has_card && result.unsure.empty())
    result.cards = cards_that_fit(settings, job, result.peak.allocated);
  result.unknown_settings = settings.unknown;
  return result;
}

}  // namespace dryfit
