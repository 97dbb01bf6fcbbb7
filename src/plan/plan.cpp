#include "plan/plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/model_source.h"
#include "job/resolve.h"

namespace dryfit {
namespace {

// Whose kernels are assumed when the user names no card.
constexpr std::string_view kReferenceCard = "a100-80gb";
constexpr std::size_t kCardsOffered = 3;

void note_findings(Job& job, const SimulatedJob& simulated) {
  Names kernels;
  for (const AttentionKernel kernel : simulated.sdpa.used) kernels.emplace_back(name_of(kernel));
  const std::string used = fmt::format("{}", fmt::join(kernels, ","));
  if (job.sdpa_backend && simulated.sdpa.forced_kernel_refused) {
    job.warnings.push_back(
        fmt::format("SDPA's {} kernel cannot run this attention on the {}, and PyTorch would say "
                    "so. Planned with {}.",
                    name_of(*job.sdpa_backend), job.device.name, used));
  } else if (!job.sdpa_backend && !kernels.empty()) {
    job.assumptions.push_back(
        {"sdpa_backend", used, "what PyTorch picks for this card, dtype and mask"});
  }
  if (simulated.paged_bytes > 0) {
    job.warnings.push_back(
        fmt::format("{} of paged optimizer state is not counted: the driver moves it to host RAM "
                    "when the card is full.",
                    format_bytes(simulated.paged_bytes)));
  }
}

Plan plan_at(Job job, std::optional<Bytes> capacity) {
  const SimulatedJob simulated = simulate(job);
  note_findings(job, simulated);
  job.warnings.insert(job.warnings.begin(), job.model.notes.begin(), job.model.notes.end());
  return {
      assess(simulated.trace, parse_allocator_config(job.alloc_conf), job.device.outside, capacity),
      job.device, simulated.parameters, job.assumptions, job.warnings};
}

// Each is simulated anew, because a card chooses its own kernels. One that the job cannot use for
// another reason, such as bf16, is left out.
std::vector<Device> cards_that_fit(const Settings& settings, const Job& reference,
                                   Bytes allocated) {
  std::vector<Device> cards;
  for (const Device& card : device_catalog()) {
    if (!card.common || card.capacity < allocated) continue;
    const Job job = resolve_job(settings, reference.model, card);
    if (job.warnings.size() > reference.warnings.size()) continue;
    if (fits(simulate(job).trace, parse_allocator_config(job.alloc_conf), job.device)) {
      cards.push_back(card);
    }
    if (cards.size() == kCardsOffered) break;
  }
  return cards;
}

}  // namespace

Plan plan_job(Job job) {
  const Bytes capacity = job.device.capacity;
  return plan_at(std::move(job), capacity);
}

Plan plan_settings(const Settings& settings) {
  const auto model = settings.get<std::string>("model");
  if (!model)
    throw Error(
        "--model is missing. Give a Hub id, a folder or a config.json; `dryfit models` lists those "
        "built in.");
  const auto gpu = settings.get<std::string>("gpu");
  const Hardware hardware = parse_hardware(gpu.value_or(std::string(kReferenceCard)));
  if (hardware.count > 1) {
    throw Error(
        "--gpu {}: several GPUs are not modelled. Give one card, as in --gpu {}, or use `dryfit "
        "run`.",
        printable(gpu.value_or("")), hardware.device.id);
  }
  Job job = resolve_job(settings, load_model(*model), hardware.device);
  if (gpu) return plan_job(std::move(job));

  job.assumptions.push_back(
      {"gpu", hardware.device.id, "no card given; its kernels and context stand in"});
  Plan result = plan_at(job, std::nullopt);
  result.cards = cards_that_fit(settings, job, result.peak.allocated);
  return result;
}

}  // namespace dryfit
