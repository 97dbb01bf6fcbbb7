#pragma once

// The text of a Python file, or the code cells of a notebook one after another.

#include <string>
#include <string_view>
#include <vector>

namespace dryfit::script {

// Offsets in a source's text.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const Span&) const = default;
};

struct Source {
  struct Cell {
    std::size_t begin;
    std::size_t number;  // from 1 and with the text cells, as editors count them
  };

  std::string path;
  std::string text;
  std::vector<Cell> cells;  // empty for a script

  std::string_view at(Span span) const {
    return std::string_view(text).substr(span.begin, span.end - span.begin);
  }
  // "train.py:12", or "train.ipynb:cell 3:12".
  std::string place_of(std::size_t offset) const;
  // Throws Error, which says that the text is not Python there.
  [[noreturn]] void fail(std::size_t offset, std::string_view problem) const;
};

}  // namespace dryfit::script
