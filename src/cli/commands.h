#pragma once

#include <string>
#include <vector>

namespace dryfit::cli {

enum ExitStatus : int { kFits = 0, kDoesNotFit = 1, kBadInput = 2 };

// The words after the subcommand, less the flags that every subcommand takes.
struct Arguments {
  std::vector<std::string> words;
  bool json = false;
  bool help = false;
};

int run_plan(const Arguments& arguments);
int run_models(const Arguments& arguments);
int run_devices(const Arguments& arguments);

}  // namespace dryfit::cli
