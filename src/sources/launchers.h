#pragma once

// A command, taken apart into its launchers and the program that they start.

#include <span>

#include "shell/shell.h"

namespace dryfit {

struct Launcher {
  enum class Kind : std::uint8_t { Python, Torchrun, Accelerate, DeepSpeed, GaudiSpawn };

  struct Option {
    std::string name;  // without its dashes, and with "_" for "-"
    std::string spelling;
    ShellWord value;  // "true" for a switch
  };

  Kind kind;
  std::vector<Option> options;

  // The last that has one of the `names`, which are apart by spaces.
  const Option* find(std::string_view names) const;
};

struct LaunchParts {
  std::vector<Launcher> launchers;  // from the outermost
  std::vector<ShellWord> unread;    // before the program: an unknown wrapper, or a loose `$X`
  ShellWord program;                // empty where the command starts no script
  std::span<const ShellWord> arguments;
};

LaunchParts take_apart(std::span<const ShellWord> words);

// Without its folder, or Windows' ".exe".
std::string program_name(std::string_view path);
// The command of a training framework, such as trl or swift.
bool is_trainer(std::string_view name);

}  // namespace dryfit
