#pragma once

#include <string>

#include "plan/plan.h"
#include "run/run.h"

namespace dryfit {

// A dry run's report is a plan's, with what was `seen`.
std::string text_report(const Plan& plan, const Seen* seen = nullptr);
std::string json_report(const Plan& plan, const Seen* seen = nullptr);

// "linear in layers.25.mlp.up_proj".
std::string tensor_name(const Failure& failure);

}  // namespace dryfit
