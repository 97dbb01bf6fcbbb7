#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/job.h"
#include "job/settings.h"
#include "memory/breakdown.h"
#include "training/simulate.h"

namespace dryfit {

enum class Verdict : std::uint8_t { Fits, Tight, OutOfMemory };

struct Peak {
  Bytes allocated = 0;
  Bytes reserved = 0;
  Bytes device = 0;  // reserved, and what lies outside PyTorch
  // The least capacity on which the job runs lies between these.
  Bytes needs_at_least = 0;
  Bytes needs_at_most = 0;
  Phase phase = Phase::Unknown;
  int retries = 0;
};

// The request that fails.
struct Failure {
  Bytes requested = 0;
  Bytes allocated = 0;
  TensorLabel tensor;
  std::string module;
  Phase phase = Phase::Unknown;
  int step = 0;
};

struct Plan {
  Job job;
  std::optional<Verdict> verdict;  // none without a card
  Peak peak;
  std::vector<Share> breakdown;  // largest first; sums to peak.device
  ParameterCount parameters;
  std::optional<Failure> failure;  // for a tight job, in one of the trials that fail
  std::vector<Device> cards;       // without a card: the smallest common ones that take the job
};

Plan plan_job(Job job);

// Finds the model and the card that the settings name.
Plan plan_settings(const Settings& settings);

}  // namespace dryfit
