#pragma once

#include "sources/launch_line.h"
#include "sources/programs.h"

namespace dryfit {

// What a launch line hands to the program that trains.
struct ScriptArguments {
  const Dialect* dialect = nullptr;  // where the program or its flags are a framework's own
  Document arguments;
  std::optional<Document::Key> recipe;
};

// As if nothing were known of the program.
ScriptArguments read_flags(LaunchLine line, const std::string& place, Settings& settings);
// Moves what the program passes on to Accelerate into `line`.
ScriptArguments read_script(LaunchLine& line, const std::string& place, Files& files,
                            Settings& settings);

}  // namespace dryfit
