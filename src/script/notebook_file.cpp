#include "script/notebook_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "script/cells.h"
#include "script/syntax.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr Bytes kLargestNotebook = 256 * kMiB;

json parse_notebook(const fs::path& file, const std::string& name) {
  const std::optional<std::string> text = read_start(file, kLargestNotebook);
  if (!text)
    throw Error("cannot read the notebook {}: {}. Check the path.", name, std::strerror(errno));
  if (std::ssize(*text) > kLargestNotebook) {
    throw Error("{} is larger than {}. Clear its outputs, and save it again.", name,
                format_bytes(kLargestNotebook));
  }
  try {
    return json::parse(*text, [&](int depth, json::parse_event_t event, const json& parsed) {
      constexpr int kDeepest = 500;
      if (depth > kDeepest) throw Error("{} is nested deeper than any notebook.", name);
      return event != json::parse_event_t::key || (parsed != "outputs" && parsed != "widgets");
    });
  } catch (const json::parse_error& error) {
    const std::string_view read = std::string_view(*text).substr(0, error.byte - 1);
    throw Error(
        "{} is not a notebook: line {} is not JSON in UTF-8. Save or download it again as .ipynb.",
        name, std::ranges::count(read, '\n') + 1);
  }
}

std::string source_of(const json& cell) {
  const json& source = cell.at("source");
  if (source.is_string()) return source;
  return fmt::format("{}", fmt::join(source.get<std::vector<std::string>>(), ""));
}

std::vector<CodeCell> code_cells_of(const json& notebook) {
  std::vector<CodeCell> cells;
  std::size_t number = 0;
  for (const json& cell : notebook.at("cells").get_ref<const json::array_t&>()) {
    ++number;
    if (cell.at("cell_type") != "code") continue;
    CodeCell code = {number, source_of(cell)};
    for (const json& tag : cell.value(json::json_pointer("/metadata/tags"), json::array())) {
      if (tag.is_string()) code.tags.push_back(tag);
    }
    if (!code.has_tag("skip-execution")) cells.push_back(std::move(code));
  }
  return cells;
}

// A kernel goes on after a cell that is not Python. If that one trains, the error is of more use.
std::string readable_python(const CodeCell& cell) {
  script::Source alone = {"", python_of_cell(cell.source)};
  try {
    script::parse(alone);
  } catch (const Error&) {
    if (alone.text.find("Trainer(") == std::string::npos) return "_notebook.skip('')\n";
  }
  return std::move(alone.text);
}

}  // namespace

bool CodeCell::has_tag(std::string_view tag) const { return std::ranges::count(tags, tag) > 0; }

std::vector<CodeCell> read_code_cells(const fs::path& file) {
  const std::string name = printable(file.string());
  const json notebook = parse_notebook(file, name);
  if (notebook.contains("worksheets")) {
    throw Error("{} is in nbformat 3. Upgrade it with `jupyter nbconvert --to notebook`.", name);
  }
  try {
    const json language =
        notebook.value(json::json_pointer("/metadata/kernelspec/language"), json());
    if (language.is_string() && !to_lower(language.get<std::string>()).starts_with("python")) {
      throw Error("{} is a notebook in {}, and only Python is read.", name,
                  printable(language.get<std::string>()));
    }
    return code_cells_of(notebook);
  } catch (const json::exception&) {
    throw Error(
        "{} is not a notebook: it needs a list of `cells`, each with a `cell_type` and a `source`. "
        "Save or download it again as .ipynb.",
        name);
  }
}

script::Source source_of_notebook(const std::string& path) {
  script::Source source = {path};
  for (const CodeCell& cell : read_code_cells(path)) {
    if (std::ssize(source.text) + std::ssize(cell.source) > kMiB) {
      throw Error("{} has over {} of code, which no training script has. Check the path.",
                  printable(path), format_bytes(kMiB));
    }
    source.cells.push_back({source.text.size(), cell.number});
    source.text += readable_python(cell);
  }
  return source;
}

}  // namespace dryfit
