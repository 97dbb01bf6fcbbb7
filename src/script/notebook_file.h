#pragma once

// A file of Jupyter's, in nbformat 4.

#include <filesystem>

#include "script/source.h"

namespace dryfit {

struct CodeCell {
  std::size_t number;  // from 1 and with the text cells, as editors and Ruff count them
  std::string source;
  std::vector<std::string> tags;

  bool has_tag(std::string_view tag) const;
};

// Without those that are tagged to be skipped. Throws Error if the file is not one of Python.
std::vector<CodeCell> read_code_cells(const std::filesystem::path& file);

// The cells as one text, with their magics turned into Python.
script::Source source_of_notebook(const std::string& path);

}  // namespace dryfit
