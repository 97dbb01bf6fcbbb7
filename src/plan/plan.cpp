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

Failure describe(const Trace& trace, const OutOfMemory& oom) {
  const Event& event = trace.events[oom.event];
  const TensorLabel& tensor = trace.tensors[event.tensor];
  return {oom.requested, oom.allocated, tensor, trace.modules[tensor.module],
          event.phase,   oom.step};
}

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

// Replays of one trace, with more or less of the card lost to what is outside PyTorch. Success is
// not monotonic in the room left, because the cache is then emptied at other moments.
class Trials {
 public:
  Trials(const Trace& trace, const Job& job, std::optional<Bytes> capacity)
      : trace_(trace),
        config_(parse_allocator_config(job.alloc_conf)),
        outside_(job.device.outside),
        unlimited_(replay(trace, config_)),
        usual_(unlimited_) {
    if (!capacity) return;
    attempt(*capacity - outside_.typical, &usual_);
    if (outside_.high > outside_.typical && !failure_) attempt(*capacity - outside_.high);
    if (outside_.low < outside_.typical && failure_.has_value() != least_that_ran_.has_value()) {
      attempt(*capacity - outside_.low);
    }
  }

  std::optional<Verdict> verdict() const {
    if (!failure_) return least_that_ran_ ? std::optional(Verdict::Fits) : std::nullopt;
    return least_that_ran_ ? Verdict::Tight : Verdict::OutOfMemory;
  }
  const std::optional<Failure>& failure() const { return failure_; }

  // On the card where the job runs there, and otherwise with no limit.
  const Replay& usual() const { return usual_; }

  Peak peak() const {
    const Bytes found = smallest_capacity(trace_, config_, unlimited_);
    const Bytes least = std::min(found, least_that_ran_.value_or(found));
    // The range must not promise a card on which a trial failed.
    const Bytes most = std::max(least, most_that_failed_ + 1);
    return {
        .allocated = usual_.peak_allocated,
        .reserved = usual_.peak_reserved,
        .device = usual_.peak_reserved + outside_.typical,
        .needs_at_least = (least_that_ran_ ? least : most) + outside_.low,
        .needs_at_most = most + outside_.high,
        .phase = trace_.events[usual_.peak_event].phase,
        .retries = usual_.retries,
    };
  }

 private:
  void attempt(Bytes room, Replay* success = nullptr) {
    room = std::max<Bytes>(room, 0);
    const Replay trial =
        room >= unlimited_.peak_reserved ? unlimited_ : replay(trace_, config_, room);
    if (trial.oom) {
      if (!failure_) failure_ = describe(trace_, *trial.oom);
      most_that_failed_ = std::max(most_that_failed_, room);
    } else {
      least_that_ran_ = std::min(least_that_ran_.value_or(room), room);
      if (success != nullptr) *success = trial;
    }
  }

  const Trace& trace_;
  AllocatorConfig config_;
  ByteRange outside_;
  Replay unlimited_;
  Replay usual_;
  std::optional<Failure> failure_;
  std::optional<Bytes> least_that_ran_;
  Bytes most_that_failed_ = 0;
};

Plan assess(Job job, std::optional<Bytes> capacity) {
  const SimulatedJob simulated = simulate(job);
  const Trials trials(simulated.trace, job, capacity);
  const Bytes outside = job.device.outside.typical;
  note_findings(job, simulated);
  return {
      .job = std::move(job),
      .verdict = trials.verdict(),
      .peak = trials.peak(),
      .breakdown = break_down(simulated.trace, trials.usual(), outside),
      .parameters = simulated.parameters,
      .failure = trials.failure(),
  };
}

// Each is simulated anew, because a card chooses its own kernels. One that the job cannot use for
// another reason, such as bf16, is left out.
std::vector<Device> cards_that_fit(const Settings& settings, const Plan& reference) {
  const ModelConfig& model = reference.job.model;
  const std::size_t warnings = resolve_job(settings, model, reference.job.device).warnings.size();
  std::vector<Device> cards;
  for (const Device& card : device_catalog()) {
    if (!card.common || card.capacity < reference.peak.allocated) continue;
    const Job job = resolve_job(settings, model, card);
    if (job.warnings.size() > warnings) continue;
    if (Trials(simulate(job).trace, job, card.capacity).verdict() == Verdict::Fits)
      cards.push_back(card);
    if (cards.size() == kCardsOffered) break;
  }
  return cards;
}

}  // namespace

Plan plan_job(Job job) {
  const Bytes capacity = job.device.capacity;
  return assess(std::move(job), capacity);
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
    throw Error("--gpu {}: several GPUs are not modelled. Give one card, as in --gpu {}.",
                printable(gpu.value_or("")), hardware.device.id);
  }
  Job job = resolve_job(settings, load_model(*model), hardware.device);
  if (gpu) return plan_job(std::move(job));

  job.assumptions.push_back(
      {"gpu", hardware.device.id, "no card given; its kernels and context stand in"});
  Plan result = assess(std::move(job), std::nullopt);
  result.cards = cards_that_fit(settings, result);
  return result;
}

}  // namespace dryfit
