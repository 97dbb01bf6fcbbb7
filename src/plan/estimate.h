#pragma once

// Where a closed compiler decides lifetimes, the need lies between two bounds.
//
//   XLA    least: fused, with every block recomputed. Likely: fused. Most: PyTorch's lifetimes.
//   Gaudi  least: fused. Likely: PyTorch's lifetimes. Most: each result kept until its backward.

#include "plan/assessment.h"
#include "training/simulate.h"

namespace dryfit {

inline bool is_estimated(const Job& job) {
  return job.device.runtime == Runtime::Gaudi || is_compiled_by_xla(job);
}

// `simulated` is the job's, under Repeats::Simulated. Its trace becomes the likely one.
Assessment estimate(const Job& job, SimulatedJob& simulated, std::optional<Bytes> capacity);

// With the longest lifetimes that the compiler may choose.
SimulatedJob simulate_at_most(Job job);

}  // namespace dryfit
