#pragma once

#include <string>
#include <string_view>

#include "core/text.h"

namespace dryfit {

// `text` as lines of at most 100 columns, the later ones indented. It is taken to start at
// `column`.
inline std::string wrap(std::string_view text, std::size_t indent = 2, std::size_t column = 0) {
  constexpr std::size_t kWidth = 100;
  std::string lines;
  for (const std::string& word : split(text, " ")) {
    if (!lines.empty() && column + 1 + word.size() > kWidth) {
      lines += '\n' + std::string(indent, ' ');
      column = indent;
    } else if (!lines.empty()) {
      lines += ' ';
      ++column;
    }
    lines += word;
    column += word.size();
  }
  return lines + '\n';
}

}  // namespace dryfit
