#pragma once

// What a trace means for a card, whoever made the trace.

#include <optional>
#include <string>
#include <vector>

#include "job/device.h"
#include "memory/breakdown.h"

namespace dryfit {

enum class Verdict : std::uint8_t { Fits, Tight, OutOfMemory };

inline constexpr const char* kOutsideShare = "outside PyTorch";
inline constexpr const char* kProgramShare = "program";  // in its place, under a compiler

struct Peak {
  Bytes allocated = 0;
  Bytes reserved = 0;
  Bytes device = 0;  // reserved, and what lies outside PyTorch
  // The least capacity on which the job runs lies between these.
  Bytes needs_at_least = 0;
  Bytes needs_at_most = 0;
  Phase phase = Phase::Unknown;
  std::size_t event = 0;
  int retries = 0;
};

// The request that fails.
struct Failure {
  Bytes requested = 0;
  Bytes allocated = 0;
  TensorLabel tensor;
  std::string op;  // the label's may not outlive its trace
  std::string module;
  Phase phase = Phase::Unknown;
  int step = 0;
  std::string line;                  // of the script, if there is one
  std::optional<std::size_t> event;  // where it is one of the plan's trace
};

struct PhasePeak {
  Phase phase;
  Bytes allocated;
};

// The most that is alive in each phase that the trace has, in the order of Phase.
std::vector<PhasePeak> peaks_by_phase(const Trace& trace);

struct Assessment {
  std::optional<Verdict> verdict;  // none without a capacity
  Peak peak;
  std::vector<Share> breakdown;    // largest first; sums to peak.device
  std::optional<Failure> failure;  // for a tight job, in one of the trials that fail
};

Failure describe(const Trace& trace, const OutOfMemory& oom);

Assessment assess(const Trace& trace, const AllocatorConfig& config, ByteRange outside,
                  std::optional<Bytes> capacity);

// Whether the verdict is Fits, also with `margin` less of the card. It takes far less than assess.
bool fits(const Trace& trace, const AllocatorConfig& config, const Device& card, Bytes margin = 0);

}  // namespace dryfit
