#pragma once

// What the page's script draws, as page/chart.js describes it.

#include <nlohmann/json_fwd.hpp>

#include "plan/plan.h"
#include "trace/snapshot.h"

namespace dryfit {

nlohmann::json chart_of(const Plan& plan);
// Null where it has no events.
nlohmann::json chart_of(const Snapshot& snapshot);

}  // namespace dryfit
