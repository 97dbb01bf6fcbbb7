#include "plan/plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/model_source.h"
#include "job/resolve.h"
#include "plan/estimate.h"

namespace dryfit {
namespace {

// Whose kernels are assumed when the user names no card.
constexpr std::string_view kReferenceCard = "a100-80gb";
constexpr std::size_t kCardsOffered = 3;
// A process that has imported PyTorch, Transformers and PEFT, by bench/run_bench.py.
constexpr Bytes kPythonProcess = 1100 * kMiB;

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

std::string strategy_of(const Parallelism& parallel) {
  if (const auto* zero = parallel.as<Zero>()) return fmt::format("ZeRO-{}", zero->stage);
  if (const auto* fsdp = parallel.as<Fsdp>()) return fmt::format("FSDP{}", fsdp->version);
  return parallel.as<Ddp>() != nullptr ? "DDP" : parallel.ranks > 1 ? "data parallelism" : "";
}

Plan plan_at(Job job, std::optional<Bytes> capacity) {
  const bool estimated = is_estimated(job);
  SimulatedJob simulated =
      simulate(job, {estimated ? training::Repeats::Simulated : training::Repeats::Copied});
  note_findings(job, simulated);
  job.warnings.insert(job.warnings.begin(), job.model.notes.begin(), job.model.notes.end());
  Assessment assessment = estimated
                              ? estimate(job, simulated, capacity)
                              : assess(simulated.trace, parse_allocator_config(job.alloc_conf),
                                       job.device.outside, capacity);
  return {std::move(assessment),
          job.device,
          simulated.parameters,
          job.assumptions,
          job.warnings,
          {},
          host_need(job.parallel, simulated.host),
          job.parallel.ranks,
          strategy_of(job.parallel),
          estimated,
          {},
          std::make_shared<const Trace>(std::move(simulated.trace))};
}

// Each is simulated anew, because a card chooses its own kernels. One that the job cannot use for
// another reason, such as bf16, is left out.
std::vector<Device> cards_that_fit(const Settings& settings, const Job& reference,
                                   Bytes allocated) {
  std::vector<Device> cards;
  for (const Device& card : device_catalog()) {
    if (!card.common || card.capacity < allocated) continue;
    const Job job = resolve_job(settings, reference.model, card, reference.parallel.ranks);
    if (job.warnings.size() > reference.warnings.size()) continue;
    if (is_estimated(job)
            ? plan_job(job).verdict == Verdict::Fits
            : fits(simulate(job).trace, parse_allocator_config(job.alloc_conf), job.device)) {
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

HostNeed host_need(const Parallelism& parallel, const HostTensors& tensors) {
  const Bytes least = parallel.ranks_on_host * kPythonProcess + tensors.training;
  return {least, least + tensors.uncertain, parallel.host_memory};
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
  Job job = resolve_job(settings, model, hardware.device,
                        hardware.counted ? hardware.count : processes.value_or(1));
  if (differ && settings.is_given("num_processes")) {
    job.warnings.push_back(fmt::format("Planned for the {} devices of --gpu, although {} gives {}.",
                                       hardware.count, settings.spelling("num_processes"),
                                       *processes));
  }
  if (differ && !settings.is_given("num_processes") && job.uses_trainer()) {
    job.warnings.emplace_back(
        "Planned with a process for each device, as under torchrun. Plain python would make the "
        "Trainer use DataParallel, which needs more on the first device.");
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
  if (!has_card) result.cards = cards_that_fit(settings, job, result.peak.allocated);
  result.warnings.insert(result.warnings.end(), settings.notes.begin(), settings.notes.end());
  result.unknown_settings = settings.unknown;
  return result;
}

}  // namespace dryfit
