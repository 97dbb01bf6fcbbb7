#pragma once

#include "training/simulate.h"

namespace dryfit {

// In bytes a second: an A100's memory, its NVLink and its PCIe.
inline constexpr double kMemoryRate = 2.0e12;
inline constexpr double kLinkRate = 300e9;
inline constexpr double kPcieRate = 32e9;

// The seconds that an optimizer step would take on one reference machine, from the trace's
// arithmetic and bytes moved. Only the ratio of two of these means anything, and it is an estimate.
double step_time(const Job& job, const SimulatedJob& simulated);

}  // namespace dryfit
