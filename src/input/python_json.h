#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "core/bytes.h"

namespace dryfit {

// A classifier's config with 20,000 named labels takes about 2 MiB.
inline constexpr Bytes kLargestJson = 8 * kMiB;

// JSON as Python writes it and people edit it: comments are skipped, True, False and None are
// understood, and NaN and the infinities become strings. Errors start with `file`.
nlohmann::json parse_python_json(std::string_view text, std::string_view file);

}  // namespace dryfit
