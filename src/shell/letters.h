#pragma once

// Text in which each character knows where in the script it was written, and whether it is known.
// Both survive variables, arrays and `bash -c`, so a fix can be written where a flag stands.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit::shell {

using Marks = std::uint8_t;
inline constexpr Marks kUnknown = 1;  // part of an expansion that stays as it is written
inline constexpr Marks kAbsent = 2;   // unknown, as an argument or variable that nobody gave
inline constexpr Marks kSplits = 4;   // unknown, and perhaps several words
// These last only while a word is expanded.
inline constexpr Marks kQuoted = 8;
inline constexpr Marks kExpanded = 16;  // unquoted, so IFS splits it
inline constexpr Marks kBreak = 32;     // no character: the gap between two items of "$@"
inline constexpr Marks kEmpty = 64;     // no character: "" makes a word

struct Letter {
  char c = 0;
  Marks marks = 0;
  std::int32_t at = -1;

  bool has(Marks any) const { return (marks & any) != 0; }
  bool is(char known) const { return c == known && !has(kUnknown); }
  bool operator==(const Letter&) const = default;
};

using Text = std::vector<Letter>;
using Texts = std::vector<Text>;
using Arguments = std::span<const Text>;

Text text_of(std::string_view string, Marks marks = 0);
// With "\n" for "\r\n". Only the user's own script is `placed`.
Text text_of_script(std::string_view script, bool placed);
std::string string_of(const Text& text);
// Absent unless all of it is known.
std::optional<std::string> known(const Text& text);
std::optional<std::int64_t> number_in(const Text& text);

bool has_mark(const Text& text, Marks any);
// Whether it would be empty with no arguments and no environment.
bool is_absent(const Text& text);
Text with_marks(Text text, Marks added, Marks removed = 0);

Text slice(const Text& text, std::size_t begin, std::size_t count = std::string::npos);
void append(Text& text, const Text& more);
Text join(Arguments texts, std::string_view gap);

// What follows the last "/" or "\".
std::string base_name(std::string_view path);
bool is_variable_name(std::string_view name);

}  // namespace dryfit::shell
