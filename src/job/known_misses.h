#pragma once

// Types that can be recorded, and whose programs are known to plan some job wrongly.
// `python -m conformance.types ship` lists them in data/known_misses.json.

#include "job/job.h"

namespace dryfit {

// The doubt about a job on such a type.
Diagnostics known_misses(const Job& job);

// For a job whose Transformers is not the one that its model was recorded from, or checked with.
Diagnostics doubt_of_release(const Job& job);

}  // namespace dryfit
