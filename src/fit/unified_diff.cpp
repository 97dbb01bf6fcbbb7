#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "fit/text_edits.h"

namespace dryfit {
namespace {

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

}  // namespace

// An edit moves a few lines at most, so the next pair of equal lines is looked for only nearby.
std::string unified_diff(const std::string& path, std::string_view before, std::string_view after) {
  const auto old = lines_of(before);
  const auto now = lines_of(after);
  std::string diff = fmt::format("--- {0}\n+++ {0}\n", path);
  const auto list = [&](char sign, const auto& lines, std::size_t from, std::size_t count) {
    for (std::size_t i = from; i < from + count; ++i)
      diff += fmt::format("{}{}{}", sign, lines[i],
                          lines[i].ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
  };
  const auto meet_again = [&](std::size_t i, std::size_t j) {
    constexpr std::size_t kFurthest = 256;
    for (std::size_t distance = 0; distance < kFurthest; ++distance) {
      for (std::size_t gone = 0; gone <= distance; ++gone) {
        const std::size_t come = distance - gone;
        if (i + gone < old.size() && j + come < now.size() && old[i + gone] == now[j + come])
          return std::pair(gone, come);
      }
    }
    return std::pair(old.size() - i, now.size() - j);
  };
  for (std::size_t i = 0, j = 0; i < old.size() || j < now.size();) {
    const auto [gone, come] = meet_again(i, j);
    if (gone + come > 0)
      diff += fmt::format("@@ -{},{} +{},{} @@\n", i + (gone > 0 ? 1 : 0), gone,
                          j + (come > 0 ? 1 : 0), come);
    list('-', old, i, gone);
    list('+', now, j, come);
    i += gone + 1;
    j += come + 1;
  }
  return diff;
}

}  // namespace dryfit
