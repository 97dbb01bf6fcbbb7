#pragma once

// What a launch line starts, told by its name and, where the file is at hand, by its text.

#include "frameworks/reader.h"
#include "input/files.h"

namespace dryfit {

struct Program {
  const Dialect* dialect = nullptr;  // of a framework's own command or script
  std::string_view subcommands;      // one of which must follow it
  std::string command;               // the subcommand that it is itself, as swift/cli/sft.py
};

// Null unless it is a framework's own command.
const Dialect* dialect_of_command(const std::string& program);

// Whether it is one of those, or a script of TRL or Transformers whose flags are known.
bool is_known_program(const std::string& program);

// `origin` has the program as its key. Throws Error for another kind of training, or a framework
// that is not modelled.
Program recognise_program(const Origin& origin, Files& files, Settings& settings);

// Throws Error for a recipe that is filed under another kind of training, as in dpo/config.yaml.
void check_recipe_name(const std::string& path, Settings& settings);

// The Accelerate config that TRL ships under this name, such as "zero3".
std::optional<Document> shipped_accelerate_config(const Document::Key& name);

}  // namespace dryfit
