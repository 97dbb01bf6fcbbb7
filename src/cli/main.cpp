#include <algorithm>
#include <cstdio>

#include "cli/output.h"
#include "core/error.h"
#include "core/text.h"
#include "sources/job_sources.h"

namespace dryfit::cli {
namespace {

const Command& find_command(const std::string& name) {
  Names names;
  for (const Command* command : kCommands) {
    if (command->name == name) return *command;
    names.emplace_back(command->name);
  }
  throw Error("unknown command '{}'. Did you mean `dryfit {}`?", printable(name),
              nearest(name, names));
}

std::optional<std::string> take_page(Names& words, std::span<const Setting> options) {
  std::optional<std::string> path;
  for (auto word = words.begin(); word != words.end();) {
    if (word->starts_with("--html=")) {
      path = word->substr(word->find('=') + 1);
      word = words.erase(word);
    } else if (*word != "--html") {
      ++word;
    } else if (word + 1 == words.end() || word[1].starts_with("--")) {
      throw Error("--html needs the name of a file, as in --html report.html.");
    } else {
      path = word[1];
      word = words.erase(word, word + 2);
    }
  }
  if (path) check_page(*path, std::ranges::count(words, "--force") > 0);
  if (look_up_setting("force", options) == nullptr) std::erase(words, "--force");
  return path;
}

int dispatch(std::span<const std::string> words) {
  if (words.empty()) {
    fmt::print(stderr, "{}", usage());
    return kBadInput;
  }
  const std::string& name = words.front();
  if (name == "--version") {
    fmt::print("dryfit {}\n", DRYFIT_VERSION);
    return 0;
  }
  if (name == "--help" || name == "-h" || name == "help") {
    fmt::print("{}", words.size() > 1 ? help_of(find_command(words[1])) : usage());
    return 0;
  }
  const Command& command = find_command(name);
  Arguments arguments;
  std::tie(arguments.words, arguments.command) = split_at_dashes(words.subspan(1));
  if (std::erase(arguments.words, "--help") + std::erase(arguments.words, "-h") > 0) {
    fmt::print("{}", help_of(command));
    return 0;
  }
  arguments.json = std::erase(arguments.words, "--json") > 0;
  arguments.force = std::ranges::count(arguments.words, "--force") > 0;
  if (command.settings != nullptr && command.has_page)
    arguments.html = take_page(arguments.words, command.settings());
  if (command.takes == Command::Takes::Nothing && arguments.all().size() > 1)
    throw Error("`dryfit {}` takes only --json, not '{}'.", name,
                printable(arguments.all().front()));
  return command.run(arguments);
}

}  // namespace
}  // namespace dryfit::cli

int main(int argc, char** argv) try {
  const int status = dryfit::cli::dispatch(dryfit::Names(argv + 1, argv + argc));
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
