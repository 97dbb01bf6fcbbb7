#include <algorithm>
#include <array>
#include <cstdio>

#include "cli/commands.h"
#include "core/error.h"
#include "core/text.h"
#include "run/run.h"

namespace dryfit::cli {
namespace {

struct Command {
  std::string_view name;
  std::string_view summary;
  int (*run)(const Arguments&);
  bool describes_job = false;
};

constexpr std::array kCommands = {
    Command{"plan", "how much memory a job takes, where it goes, and whether it fits", run_plan,
            true},
    Command{"fit", "the cheapest changes that make it fit", run_fit, true},
    Command{"explain", "why a job ran out, from its log or a memory snapshot", run_explain, true},
    Command{"run", "plan for your own script, by running it on a GPU that is not there", run_script,
            true},
    Command{"models", "the models that are built in", run_models},
    Command{"devices", "the cards that --gpu knows", run_devices},
};

void print_usage(std::FILE* stream) {
  fmt::print(stream, "dryfit: will this fine-tuning job fit on that GPU?\n\n");
  for (const Command& command : kCommands) {
    fmt::print(stream, "  dryfit {:<9}{}\n", command.name, command.summary);
  }
  fmt::print(stream, "\nEach takes --json. `dryfit COMMAND --help` lists the settings.\n");
}

int dispatch(std::vector<std::string> words) {
  if (words.empty()) {
    print_usage(stderr);
    return kBadInput;
  }
  const std::string name = words.front();
  words.erase(words.begin());
  if (name == "--version") {
    fmt::print("dryfit {}\n", DRYFIT_VERSION);
    return 0;
  }
  Arguments arguments;
  const auto dashes = std::ranges::find(words, "--");
  if (dashes != words.end()) {
    arguments.command.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  arguments.json = std::erase(words, "--json") > 0;
  arguments.help = std::erase(words, "--help") + std::erase(words, "-h") > 0;
  arguments.words = std::move(words);

  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  const bool known = command != kCommands.end();
  if (name == "--help" || name == "-h" || name == "help" ||
      (known && arguments.help && !command->describes_job)) {
    print_usage(stdout);
    return 0;
  }
  if (!known) {
    std::vector<std::string> names;
    names.reserve(kCommands.size());
    for (const Command& other : kCommands) names.emplace_back(other.name);
    throw Error("unknown command '{}'. Did you mean `dryfit {}`?", printable(name),
                nearest(name, names));
  }
  if (!command->describes_job && !arguments.command.empty()) arguments.words.emplace_back("--");
  if (!command->describes_job && !arguments.words.empty()) {
    throw Error("`dryfit {}` takes only --json, not '{}'.", name,
                printable(arguments.words.front()));
  }
  return command->run(arguments);
}

}  // namespace
}  // namespace dryfit::cli

int main(int argc, char** argv) try {
  const int status = dryfit::cli::dispatch({argv + 1, argv + argc});
  if (std::fflush(stdout) == 0) return status;
  std::perror("dryfit: cannot write the report");
  return dryfit::cli::kBadInput;
} catch (const dryfit::ScriptFailure& failure) {
  std::fprintf(stderr, "dryfit: %s\n", failure.what());
  return failure.interrupted ? dryfit::cli::kInterrupted : dryfit::cli::kScriptFailed;
} catch (const std::exception& error) {
  std::fprintf(stderr, "dryfit: %s\n", error.what());
  return dryfit::cli::kBadInput;
}
