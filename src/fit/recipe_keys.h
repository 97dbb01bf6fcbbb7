#pragma once

// How each framework's files say a change.

#include <nlohmann/json.hpp>

#include "fit/lever.h"
#include "input/reader.h"

namespace dryfit {

struct Assignment {
  std::string key;
  nlohmann::ordered_json value;
  bool only_if_there = false;  // the setting belongs elsewhere, but this must not disagree with it
};

// Empty where the dialect has no way to say it.
std::vector<Assignment> assignments_for(const Change& change, Dialect dialect,
                                        const Document& document, const Job& job);

// A whole number, a boolean, a string, or null for none.
nlohmann::ordered_json typed_value(SettingKey setting, const std::string& text);

bool is_of_zero(const Change& change);

}  // namespace dryfit
