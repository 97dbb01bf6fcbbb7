#pragma once

#include "job/job.h"

namespace dryfit {

// What would stop the job for a reason other than memory, each with a way out.
Diagnostics foreseeable_failures(const Job& job);

}  // namespace dryfit
