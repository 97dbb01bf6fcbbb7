#pragma once

#include "input/document.h"
#include "input/shell.h"

namespace dryfit {

// A launch line, taken apart.
struct LaunchLine {
  Document accelerate;  // the options of `accelerate launch`
  std::optional<Document::Key> accelerate_file;
  Document arguments;  // the script's
  std::optional<Document::Key> recipe;
};

// Finds the one command in a script that starts training. Throws Error for none, or several.
ShellCommand find_launch(std::string_view script, const std::string& file);

// What the launcher and the variables say goes straight into `settings`.
LaunchLine read_launch(const ShellCommand& command, const std::string& place, Settings& settings);

}  // namespace dryfit
