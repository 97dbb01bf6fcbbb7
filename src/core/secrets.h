#pragma once

#include <string>
#include <string_view>

namespace dryfit {

inline constexpr std::string_view kMask = "REDACTED";

// A script, a recipe or a word, with kMask for each token, key and password. They are known by the
// name before them, as in HF_TOKEN=, --hub_token or api_key:, or by their own form.
std::string masked(std::string_view text);

}  // namespace dryfit
