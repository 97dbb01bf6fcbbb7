#pragma once

#include <span>
#include <string>

#include "job/settings.h"

namespace dryfit {

// "--name value", "--name=value", a boolean alone, or a list as several words.
Settings parse_flags(std::span<const std::string> words,
                     std::span<const Setting> table = all_settings());

// A first word that is no flag is the model.
Names with_model_named(std::span<const std::string> words);

}  // namespace dryfit
