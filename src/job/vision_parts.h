#pragma once

#include <string_view>

#include "job/job.h"

namespace dryfit {

// Whether the job freezes the part of a vision-language model that holds the module or parameter
// of this dotted name. The parts are LLaMA-Factory's: a tower for sound goes with that for images.
bool is_in_frozen_part(const Job& job, std::string_view name);

}  // namespace dryfit
