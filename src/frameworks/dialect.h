#pragma once

// A kind of config, and the framework that reads it. Each has one file in this folder, and is
// listed in dialect.cpp.

#include "frameworks/key_table.h"
#include "frameworks/launching.h"

namespace dryfit {

struct Job;
struct Reader;

struct Dialect {
  enum class Role : std::uint8_t { Training, DeepSpeed, Accelerate, Adapter };

  std::string_view name;  // as --framework takes it; empty if that does not
  std::string_view title;
  Role role = Role::Training;

  // How it is recognised. Lists are apart by spaces.
  std::string_view signs;        // keys that only its files have
  std::string_view commands;     // its programs and modules
  std::string_view subcommands;  // one of which must follow, and becomes Document::command
  bool takes_any_file = false;   // its command's file needs no sign
  std::string_view package;      // that a Python script for it imports
  // Whether the flags of a script that has no telling name are this framework's.
  bool (*owns_flags)(const Document& flags) = nullptr;
  // For a command that starts its own processes, or reads variables of its own.
  void (*launch)(Launching& launching) = nullptr;
  std::string_view variables;      // those that `launch` asks for
  std::string_view variable_keys;  // those that its reader gets as keys under "env"

  KeyTable keys;
  // Its rules and defaults. It calls Reader::copy for the table's rows, where they belong among
  // those. The table's refusals come before it, and the other lists after.
  void (*read)(Reader& reader) = nullptr;
  // Only where the table's rows cannot say everything.
  Assignments (*write)(const Change& change, const Document& document, const Job& job) = nullptr;

  // Empty where it has no way to say the change.
  Assignments assignments_for(const Change& change, const Document& document, const Job& job) const;
};

const Dialect& trainer_dialect();
const Dialect& deepspeed_dialect();
const Dialect& accelerate_dialect();
// In the order in which their signs are tried.
std::span<const Dialect* const> all_dialects();
// The first that has `word` in that list of its own. Null if none has.
const Dialect* dialect_with(std::string_view Dialect::*list, std::string_view word);

// By its content. Throws Error for a document that is no recipe.
const Dialect& recognise(const Document& document, const std::string& file);
void read_document(const Dialect& dialect, Document document, Settings& settings);

// Whether its home is DeepSpeed's config.
bool is_of_zero(const Change& change);

}  // namespace dryfit
