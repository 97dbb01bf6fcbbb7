#pragma once

#include "input/document.h"
#include "shell/shell.h"

namespace dryfit {

// A launch line, taken apart.
struct LaunchLine {
  Document accelerate;  // the options of `accelerate launch`
  std::optional<Document::Key> accelerate_file;
  // What the launchers start: a script's path or a module as it is written, a command such as
  // `trl`, or the recipe after `tune run`.
  std::string program;
  std::vector<ShellWord> arguments;  // those after it, a subcommand included
};

// Each distinct command of a script that may start training. Throws Error for none.
std::vector<ShellCommand> find_launches(std::string_view script, const std::string& file);
// The same, once for each place in the script that leads to it.
ShellReading read_launches(std::string_view script, const std::string& file);

// What the launcher and the variables say goes straight into `settings`.
LaunchLine read_launch(const ShellCommand& command, const std::string& place, Settings& settings);

}  // namespace dryfit
