#pragma once

#include <string>

#include "plan/plan.h"

namespace dryfit {

std::string text_report(const Plan& plan);
std::string json_report(const Plan& plan);

// "linear in layers.25.mlp.up_proj".
std::string tensor_name(const Failure& failure);

// The config's notes, and then the job's warnings.
std::vector<std::string> all_warnings(const Job& job);

}  // namespace dryfit
