#include "report/wrap.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

bool starts_letter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

// The bytes of an overlong word that go on one line: up to a separator, if one is in reach.
std::size_t piece_of(std::string_view word, std::size_t columns) {
  std::size_t end = 0;
  for (std::size_t taken = 0; end < word.size(); ++end) {
    if (starts_letter(word[end]) && taken++ == columns) break;
  }
  if (end == word.size()) return end;
  const std::size_t separator = word.find_last_of("/,.", end - 1);
  return separator != std::string_view::npos && separator > end / 2 ? separator + 1 : end;
}

}  // namespace

std::size_t columns_of(std::string_view utf8) { return std::ranges::count_if(utf8, starts_letter); }

std::string wrap(std::string_view text, std::size_t indent, std::size_t column) {
  std::string lines;
  for (const std::string& word : split(text, " ")) {
    for (std::string_view rest = word; !rest.empty();) {
      const std::string_view piece = rest.substr(
          0, piece_of(rest, kTerminalWidth - std::max(indent, lines.empty() ? column : 0)));
      const bool is_broken = rest.size() < word.size();
      if (is_broken || (!lines.empty() && column + 1 + columns_of(piece) > kTerminalWidth)) {
        lines += '\n' + std::string(indent, ' ');
        column = indent;
      } else if (!lines.empty()) {
        lines += ' ';
        ++column;
      }
      lines += piece;
      column += columns_of(piece);
      rest.remove_prefix(piece.size());
    }
  }
  return lines + '\n';
}

std::string after(std::string_view label, std::string_view text) {
  if (text.empty()) label = label.substr(0, label.find_last_not_of(' ') + 1);
  const std::size_t column = std::min(columns_of(label), kTerminalWidth - 1);
  return std::string(label) + wrap(text, column, column);
}

}  // namespace dryfit
