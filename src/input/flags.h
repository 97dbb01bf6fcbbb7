#pragma once

#include <span>
#include <string>

#include "job/settings.h"

namespace dryfit {

// "--name value", "--name=value", a boolean alone, or a list as several words.
Settings parse_flags(std::span<const std::string> words,
                     std::span<const Setting> table = all_settings());

}  // namespace dryfit
