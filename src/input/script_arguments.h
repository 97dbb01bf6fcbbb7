#pragma once

#include "input/launch_line.h"

namespace dryfit {

// What a launch line hands to the program that trains.
struct ScriptArguments {
  Document arguments;
  std::optional<Document::Key> recipe;
};

// Moves what the program passes on to Accelerate into `line`.
ScriptArguments read_script(LaunchLine& line, const std::string& place, Settings& settings);

}  // namespace dryfit
