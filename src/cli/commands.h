#pragma once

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

// The words after the subcommand, less the flags that every subcommand takes.
struct Arguments {
  std::vector<std::string> words;
  std::vector<std::string> command;  // after "--"
  bool json = false;
  bool help = false;

  // With `more` flags after the user's.
  Names all(Names more = {}) const {
    more.insert(more.begin(), words.begin(), words.end());
    more.emplace_back("--");
    more.insert(more.end(), command.begin(), command.end());
    return more;
  }
};

void print_settings(std::span<const Setting> table);

int run_plan(const Arguments& arguments);
int run_fit(const Arguments& arguments);
int run_explain(const Arguments& arguments);
int run_script(const Arguments& arguments);
int run_models(const Arguments& arguments);
int run_devices(const Arguments& arguments);

}  // namespace dryfit::cli
