#pragma once

// The config of a recorded type is read by its program, which takes values as Python does. These
// give it the leniency and the limits that the hand-written readers have.

#include <nlohmann/json.hpp>

namespace dryfit {

// With sizes as whole numbers, flags as booleans and choices in lower case, by the usual names of
// their keys. Throws Error for a size that is no number, or past its limit.
nlohmann::json respelled(const nlohmann::json& config, const std::string& name);

// Without the keys that name code, or that say nothing of the forward pass.
nlohmann::json architecture_alone(nlohmann::json config);

// With NaN and the infinities, which parse_python_json leaves as texts, as numbers.
nlohmann::json with_special_floats(nlohmann::json config);

}  // namespace dryfit
