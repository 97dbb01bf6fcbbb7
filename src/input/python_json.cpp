#include "input/python_json.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

constexpr int kDeepestNesting = 64;

// The string or comment that `text` starts with, or else its first character.
std::string_view first_token(std::string_view text) {
  const auto through = [&](std::string_view end) {
    return text.substr(0, std::min(text.find(end, 2), text.size()) + end.size());
  };
  if (text.starts_with("//")) return through("\n");
  if (text.starts_with("/*")) return through("*/");
  if (text.front() != '"') return text.substr(0, 1);
  std::size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end + 1);
}

std::string standardise_and_check_depth(std::string_view text, std::string_view file) {
  static constexpr std::pair<std::string_view, std::string_view> kConstants[] = {
      {"NaN", R"("NaN")"},
      {"Infinity", R"("Infinity")"},
      {"-Infinity", R"("-Infinity")"},
      {"True", "true"},
      {"False", "false"},
      {"None", "null"}};
  std::string standard;
  int depth = 0;
  while (!text.empty()) {
    const auto* constant = std::ranges::find_if(
        kConstants, [&](const auto& known) { return text.starts_with(known.first); });
    const bool is_constant = constant != std::end(kConstants);
    const std::string_view token = is_constant ? constant->first : first_token(text);
    if (token == "]" || token == "}") --depth;
    if ((token == "[" || token == "{") && ++depth > kDeepestNesting) {
      throw Error("{} is nested more than {} levels deep, which no config is. Check the path.",
                  printable(file), kDeepestNesting);
    }
    standard += is_constant ? constant->second : token;
    text.remove_prefix(token.size());
  }
  return standard;
}

// Without the library's error code, and without its echo of the input, which may be binary.
std::string_view reason(const nlohmann::json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  return message.substr(0, message.find("; last read"));
}

}  // namespace

nlohmann::json parse_python_json(std::string_view text, std::string_view file) {
  if (std::ssize(text) > kLargestJson) {
    throw Error("{} is larger than {}, which no config is. Give the config, not the weights.",
                printable(file), format_bytes(kLargestJson));
  }
  if (trim(text).empty()) throw Error("{} is empty. Save or download it again.", printable(file));
  try {
    return nlohmann::json::parse(standardise_and_check_depth(text, file), nullptr,
                                 /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& error) {
    throw Error("{} is not valid JSON in UTF-8: {}. Correct it, or download it again.",
                printable(file), printable(reason(error)));
  }
}

}  // namespace dryfit
