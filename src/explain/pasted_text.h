#pragma once

// Undoes what launchers, terminals and chat windows do to a log.

#include <optional>
#include <string>
#include <string_view>

namespace dryfit {

constexpr std::size_t kNowhere = std::string_view::npos;

// From a prefix such as "[rank3]:", "[Rank:3]", "[default3]:" or Slurm's "3: ".
std::optional<int> rank_of_line(std::string_view line);

// Without colours, box drawing, and each line's prefixes. With a `rank`, without the lines of
// others.
std::string cleaned(std::string_view text, std::optional<int> rank);

// In lower case and without blanks or emphasis, so that it reads the same however it was wrapped.
std::string squashed(std::string_view text);

}  // namespace dryfit
