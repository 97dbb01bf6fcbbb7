#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/settings.h"

namespace dryfit::cli {

enum ExitStatus : int {
  kFits = 0,
  kDoesNotFit = 1,
  kNoFailureFound = 1,
  kBadInput = 2,
  kScriptFailed = 3,
  kInterrupted = 130
};

// The words after the subcommand, less the flags that choose the output.
struct Arguments {
  Names words;
  Names command;  // after "--"
  bool json = false;
  bool force = false;
  std::optional<std::string> html;

  Names all() const {
    Names joined = words;
    joined.emplace_back("--");
    joined.insert(joined.end(), command.begin(), command.end());
    return joined;
  }
};

struct Command {
  enum class Takes : std::uint8_t { Nothing, Word, Settings, SettingsAndJob };

  std::string_view name;
  std::string_view summary;
  std::string_view examples;
  std::string_view about;  // a paragraph a line
  int (*run)(const Arguments&);
  Takes takes = Takes::Nothing;
  std::span<const Setting> (*settings)() = nullptr;
  bool has_page = true;  // --html, for a command with settings
};

extern const Command kPlan, kFit, kExplain, kRun, kRecord, kModels, kDevices, kCompletion;
inline constexpr const Command* kCommands[] = {&kPlan,   &kFit,    &kExplain, &kRun,
                                               &kRecord, &kModels, &kDevices, &kCompletion};

// Its own settings and those of the output, without a job's.
std::vector<Setting> options_of(const Command& command);

std::string usage();
std::string help_of(const Command& command);

}  // namespace dryfit::cli
