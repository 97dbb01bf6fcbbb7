#include "plan/assessment.h"

#include <algorithm>
#include <utility>

#include "memory/caching_allocator.h"

namespace dryfit {
namespace {

// Replays of one trace, with more or less of the card lost to what is outside PyTorch. Success is
// not monotonic in the room left, because the cache is then emptied at other moments.
class Trials {
 public:
  Trials(const Trace& trace, const AllocatorConfig& config, ByteRange outside,
         std::optional<Bytes> capacity)
      : trace_(trace),
        config_(config),
        outside_(outside),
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
        .event = usual_.peak_event,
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

}  // namespace

std::vector<PhasePeak> peaks_by_phase(const Trace& trace) {
  std::array<Bytes, kPhaseCount> most{};
  std::vector<bool> is_live(trace.tensors.size());
  Bytes live = 0;
  for (const Event& event : trace.events) {
    if (event.kind == Event::Kind::EmptyCache) continue;
    const bool arrives = event.kind == Event::Kind::Alloc;
    if (!arrives && !is_live[event.tensor]) continue;
    is_live[event.tensor] = arrives;
    live += (arrives ? 1 : -1) * round_up(trace.tensors[event.tensor].bytes, kBlockUnit);
    Bytes& peak = most.at(static_cast<std::size_t>(event.phase));
    if (arrives) peak = std::max(peak, live);
  }
  std::vector<PhasePeak> peaks;
  for (std::size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (most.at(phase) > 0) peaks.push_back({static_cast<Phase>(phase), most.at(phase)});
  }
  return peaks;
}

Failure describe(const Trace& trace, const OutOfMemory& oom) {
  const Event& event = trace.events[oom.event];
  const TensorLabel& tensor = trace.tensors[event.tensor];
  return {oom.requested,
          oom.allocated,
          tensor,
          tensor.op,
          trace.modules[tensor.module],
          event.phase,
          oom.step,
          trace.lines.empty() ? "" : trace.lines[event.tensor],
          oom.event};
}

Assessment assess(const Trace& trace, const AllocatorConfig& config, ByteRange outside,
                  std::optional<Bytes> capacity) {
  const Trials trials(trace, config, outside, capacity);
  return {
      .verdict = trials.verdict(),
      .peak = trials.peak(),
      .breakdown = break_down(trace, trials.usual(), {kOutsideShare, outside.typical}),
      .failure = trials.failure(),
  };
}

bool fits(const Trace& trace, const AllocatorConfig& config, const Device& card, Bytes margin) {
  const auto [low, typical, high] = card.outside;
  Bytes tried = -1;
  for (const Bytes lost : {high + margin, high, typical, low}) {
    if (std::exchange(tried, lost) == lost) continue;
    const Replay trial = replay(trace, config, std::max<Bytes>(card.capacity - lost, 0));
    if (trial.oom) return false;
    if (trial.retries == 0) break;  // it never met the limit, so more room changes nothing
  }
  return true;
}

}  // namespace dryfit
