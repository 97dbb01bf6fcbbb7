#pragma once

// From a resolved job to its plan.

#include "plan/plan.h"

namespace dryfit {

// With no capacity there is no verdict.
Plan plan_at(Job job, std::optional<Bytes> capacity);

// The smallest common ones. One that the job cannot use for another reason, such as bf16, is left
// out.
std::vector<Device> cards_that_fit(const Settings& settings, const Job& reference, Bytes allocated);

}  // namespace dryfit
