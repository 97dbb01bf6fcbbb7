#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "core/text.h"
#include "sim/ops/table.h"

namespace dryfit {

inline std::string any_operator(std::mt19937& random) {
  static const std::vector<const sim::Rule*> kRules = sim::all_rules();
  const std::vector<std::string> names = split(kRules[random() % kRules.size()]->names, " ");
  return names[random() % names.size()];
}

// Changes a program's lines, words, numbers and operators. Random bytes seldom get past the parser.
inline std::string mutate_program(const std::string& text, std::uint32_t seed) {
  static constexpr std::string_view kExtremes[] = {
      "0",    "1",  "-1",  "7",   "-9",   "65536", "4294967296", "9223372036854775807",
      "None", "[]", "0.5", "...", "True", "self",  "\"\"",       "-9223372036854775807"};
  std::mt19937 random(seed);
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  if (lines.empty()) return text;
  const auto any_line = [&] { return random() % lines.size(); };
  // Its start and its size.
  const auto any_word = [&](const std::string& line) {
    std::size_t start = random() % (line.size() + 1);
    while (start < line.size() && !is_name_character(line[start])) ++start;
    std::size_t end = start;
    while (start > 0 && is_name_character(line[start - 1])) --start;
    while (end < line.size() && is_name_character(line[end])) ++end;
    return std::pair(start, end - start);
  };
  for (auto changes = 1 + random() % 3; changes > 0; --changes) {
    const std::size_t at = any_line();
    const std::string other = lines[any_line()];
    std::string& line = lines[at];
    const auto [start, size] = any_word(line);
    const auto [other_start, other_size] = any_word(other);
    const std::string indent(std::min(line.find_first_not_of(' '), line.size()), ' ');
    switch (random() % 8) {
      case 0:
        if (lines.size() > 1) lines.erase(lines.begin() + static_cast<std::ptrdiff_t>(at));
        break;
      case 1:
        line = indent + std::string(trim(other));
        break;
      case 2:
        line.replace(start, size, other, other_start, other_size);
        break;
      case 3:
        if (const std::size_t digit = line.find_first_of("0123456789", start); digit < line.size())
          line[digit] = static_cast<char>('0' + random() % 10);
        break;
      case 4:
        line.replace(start, size, kExtremes[random() % std::size(kExtremes)]);
        break;
      case 5:
        if (const std::size_t from = line.find(" = "), to = line.find('(');
            from < to && to < line.size())
          line.replace(from + 3, to - from - 3, any_operator(random));
        break;
      case 6:
        if (const std::size_t end = line.rfind(')'); end < line.size())
          line.insert(end, fmt::format(", {}", kExtremes[random() % std::size(kExtremes)]));
        break;
      default:
        // The last argument of a call, or all that follow one.
        if (const std::size_t comma = line.rfind(',', start + size), end = line.rfind(')');
            comma < end && end < line.size())
          line.erase(comma, end - comma);
    }
  }
  return fmt::format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace dryfit
