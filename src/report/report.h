#pragma once

#include <string>

#include "explain/explanation.h"
#include "fit/fit.h"
#include "plan/plan.h"
#include "run/run.h"

namespace dryfit {

// A dry run's report is a plan's, with what was `seen`.
std::string text_report(const Plan& plan, const Seen* seen = nullptr);
std::string json_report(const Plan& plan, const Seen* seen = nullptr);

std::string text_report(const FitResult& result);
std::string json_report(const FitResult& result);

std::string text_report(const Explanation& explanation);
std::string json_report(const Explanation& explanation);

// The fixes, or why there are none.
std::string advice_of(const FitResult& result);
std::string fixes_in(const FitResult& result);
// "in the backward pass".
std::string_view moment_of(Phase phase);
// The verdict and the need.
std::string headline_of(const Plan& plan);
// What ends the report of a job that does not fit.
std::string best_fix_line(const std::optional<Fix>& fix);

// "linear in layers.25.mlp.up_proj".
std::string tensor_name(const Failure& failure);

}  // namespace dryfit
