#pragma once

// The regular expressions with which PEFT and Transformers pick modules by name.

#include <string>
#include <string_view>

namespace dryfit {

// Whether `text` is meant as one, and not as names.
inline bool is_regex(std::string_view text) {
  return text.find_first_of("*+?|^\\(") != std::string_view::npos;
}

// Python's re.fullmatch. Throws an Error for a pattern that is malformed, that has syntax of
// Python's own such as a look-behind, or that takes too long.
bool matches_whole(const std::string& pattern, const std::string& name);

}  // namespace dryfit
