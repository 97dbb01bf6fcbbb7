#include "shell/letters.h"

#include <algorithm>
#include <charconv>

#include "core/text.h"

namespace dryfit::shell {

Text text_of(std::string_view string, Marks marks) {
  Text text;
  text.reserve(string.size());
  for (const char c : string) text.push_back({c, marks});
  return text;
}

Text text_of_script(std::string_view script, bool placed) {
  Text text;
  text.reserve(script.size());
  for (std::size_t i = 0; i < script.size(); ++i) {
    if (!script.substr(i).starts_with("\r\n"))
      text.push_back({script[i], 0, placed ? static_cast<std::int32_t>(i) : -1});
  }
  return text;
}

std::string string_of(const Text& text) {
  std::string string(text.size(), ' ');
  std::ranges::transform(text, string.begin(), &Letter::c);
  return string;
}

std::optional<std::string> known(const Text& text) {
  return has_mark(text, kUnknown) ? std::nullopt : std::optional(string_of(text));
}

std::optional<std::int64_t> number_in(const Text& text) {
  const std::string string = known(text).value_or("");
  const std::string_view digits = trim(string);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

bool has_mark(const Text& text, Marks any) {
  return std::ranges::any_of(text, [&](Letter letter) { return letter.has(any); });
}

bool is_absent(const Text& text) {
  return std::ranges::all_of(text, [](Letter letter) { return letter.has(kAbsent); });
}

Text with_marks(Text text, Marks added, Marks removed) {
  for (Letter& letter : text) letter.marks = static_cast<Marks>((letter.marks & ~removed) | added);
  return text;
}

Text slice(const Text& text, std::size_t begin, std::size_t count) {
  begin = std::min(begin, text.size());
  const auto part = std::span(text).subspan(begin, std::min(count, text.size() - begin));
  return {part.begin(), part.end()};
}

void append(Text& text, const Text& more) { text.insert(text.end(), more.begin(), more.end()); }

Text join(Arguments texts, std::string_view gap) {
  Text joined;
  for (const Text& text : texts) {
    if (&text != texts.data()) append(joined, text_of(gap));
    append(joined, text);
  }
  return joined;
}

std::string base_name(std::string_view path) {
  return std::string(path.substr(path.find_last_of("/\\") + 1));
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && !is_digit(name.front()) && std::ranges::all_of(name, is_name_character);
}

}  // namespace dryfit::shell
