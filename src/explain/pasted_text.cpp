#include "explain/pasted_text.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::size_t kLongestPrefix = 160;

std::string without_colours(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    // A paste may spell the escape out, or lose it.
    std::size_t start = 0;
    for (const std::string_view escape :
         {"\x1b[", "\\x1b[", "\\u001b[", "\\033[", "^[[", "\xEF\xBF\xBD["}) {
      if (text.starts_with(escape)) start = escape.size();
    }
    const std::size_t end =
        text.substr(0, 32).find_first_not_of("0123456789;?", start > 0 ? start : 1);
    if (end != kNowhere && (start > 0 || (text.front() == '[' && end > 1 && text[end] == 'm'))) {
      text.remove_prefix(end + 1);
    } else if (text.starts_with("\xE2\x94") || text.starts_with("\xE2\x95") ||
               text.starts_with("\xC2\xA0")) {
      plain += ' ';
      text.remove_prefix(std::min<std::size_t>(text.front() == '\xC2' ? 2 : 3, text.size()));
    } else {
      if (text.front() != '\0') plain += text.front();
      text.remove_prefix(1);
    }
  }
  return plain;
}

// The length of one prefix at the start of `line`, or 0.
std::size_t prefix_length(std::string_view line) {
  line = line.substr(0, kLongestPrefix);
  if (line.starts_with('>') || line.starts_with('|')) return 1;
  if (line.starts_with('[') || line.starts_with('(')) {
    const std::size_t end = line.find(line.front() == '[' ? ']' : ')');
    const std::string_view inside = line.substr(0, end);
    const bool is_tag = line.front() == '('
                            ? inside.find("pid=") != kNowhere
                            : end != kNowhere && (line.substr(end + 1).starts_with(':') ||
                                                  line.substr(end + 1).starts_with(' '));
    return end != kNowhere && is_tag ? end + (line.substr(end + 1).starts_with(':') ? 2 : 1) : 0;
  }
  const std::string_view word = line.substr(0, line.find(' '));
  if (word.size() == line.size()) return 0;
  // "2026-01-31T10:00:00Z", a date or a time; or a host, as in "node-2:".
  const bool is_moment = word.size() >= 8 && is_digit(word.front()) &&
                         word.find_first_not_of("0123456789-/:.,TZ+") == kNowhere &&
                         (std::ranges::count(word, ':') >= 2 || std::ranges::count(word, '-') == 2);
  const bool is_host =
      word.ends_with(':') && (std::ranges::any_of(word, is_digit) || word == "localhost:") &&
      std::ranges::all_of(word, [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_' || c == ':';
      });
  return is_moment || is_host ? word.size() : 0;
}

std::optional<int> number_at(std::string_view text) {
  int number = 0;
  if (text.empty() || !is_digit(text.front())) return std::nullopt;
  return std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc()
             ? std::optional(number)
             : std::nullopt;
}

}  // namespace

std::optional<int> rank_of_line(std::string_view line) {
  line = trim(line.substr(0, kLongestPrefix));
  for (const std::string_view tag :
       {"[rank", "[Rank:", "[Rank ", "[rank: ", "[RANK", "[default", "local_rank: "}) {
    const std::size_t at = line.find(tag);
    if (const auto rank = at == kNowhere ? std::nullopt : number_at(line.substr(at + tag.size())))
      return rank;
  }
  const std::size_t digits = line.find_first_not_of("0123456789");
  return digits != kNowhere && line.substr(digits).starts_with(": ") ? number_at(line)
                                                                     : std::nullopt;
}

std::string cleaned(std::string_view text, std::optional<int> rank) {
  const std::string plain = without_colours(text);
  std::string kept;
  for (std::string_view rest = plain; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (const std::optional<int> own = rank_of_line(line); rank && own && own != rank) continue;
    for (std::size_t prefix = 1; prefix > 0; line.remove_prefix(prefix)) {
      line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
      prefix = prefix_length(line);
    }
    (kept += line) += '\n';
  }
  return kept;
}

std::string squashed(std::string_view text) {
  std::string letters;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    if (c == '\\' && text.substr(i + 1).starts_with('n')) {
      ++i;
    } else if (c > ' ' && c != '*' && c != '`') {
      letters += static_cast<char>(std::tolower(c));
    }
  }
  return letters;
}

}  // namespace dryfit
