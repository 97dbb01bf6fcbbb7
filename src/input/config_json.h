#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "job/model_config.h"

namespace dryfit {

// A config.json as the pinned Transformers would read it. `name` becomes ModelConfig::name and
// starts every message. Throws Error for what is broken or not modelled.
ModelConfig parse_model_config(std::string_view text, const std::string& name);
ModelConfig read_model_config(const nlohmann::json& config, const std::string& name);

}  // namespace dryfit
