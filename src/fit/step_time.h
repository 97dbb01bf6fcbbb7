#pragma once

#include "training/simulate.h"

namespace dryfit {

// The seconds that an optimizer step would take on one reference machine, from the trace's
// arithmetic and bytes moved. Only the ratio of two of these means anything, and it is an estimate.
double step_time(const Job& job, const SimulatedJob& simulated);

}  // namespace dryfit
