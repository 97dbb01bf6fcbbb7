#pragma once

#include <span>

#include "job/settings.h"

namespace dryfit {

// The settings of a job given as flags, recipes and a launch line, which may follow "--". Flags
// override the line, and the line overrides the recipes.
Settings read_job(std::span<const std::string> words);

// `flags` have been parsed already; `command` is what followed "--".
Settings read_job(Settings flags, const std::vector<std::string>& command);

}  // namespace dryfit
