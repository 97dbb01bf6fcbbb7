#pragma once

#include "training/simulate.h"

namespace dryfit {

// The seconds of an optimizer step that go to writing its completions, on step_time's card.
double generation_time(const Job& job, const SimulatedJob& simulated);

}  // namespace dryfit
