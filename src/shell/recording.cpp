// Notes the commands that were asked for, with what is doubtful about each.

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "shell/interpreter.h"

namespace dryfit::shell {
namespace {

constexpr std::size_t kMostCommands = 256;

ShellWord as_shell_word(const Text& text) {
  ShellWord word = {string_of(text), has_mark(text, kUnknown), has_mark(text, kSplits)};
  for (const Letter letter : text) word.at.push_back(std::max(letter.at, -1));
  return word;
}

std::string variables_of(const ShellCommand& command) {
  std::string all;
  for (const auto& [name, value] : command.variables)
    all += fmt::format(" {}={}", name, value.text);
  return all;
}

// Equal words from two places are two commands, since a fix must change both.
std::string identity_of(const ShellCommand& command) {
  std::string identity = command.folders.empty() ? "" : command.folders[0].string();
  for (const ShellSpan& site : command.sites) identity += fmt::format(" {}", site.begin);
  for (const ShellWord& word : command.words)
    identity +=
        fmt::format(" {} {} {}", word.text.size(), word.text, word.at.empty() ? 0 : word.at.back());
  return fmt::format("{} {} {}", identity, variables_of(command), command.doubts.size());
}

void add_doubt(ShellCommand& command, const Doubt& doubt) {
  if (std::ranges::count(command.doubts, doubt) == 0) command.doubts.push_back(doubt);
}

}  // namespace

void Interpreter::record(Arguments words) {
  ShellCommand command = {.doubts = reading_.doubts};
  for (const Text& word : words) command.words.push_back(as_shell_word(word));
  paths_.charge(words.size() * 32);
  follows_command_ = probing_ == 0 && query_.wants_command(command.words);
  if (!follows_command_) return;
  for (const std::string& name : paths_.names()) {
    paths_.charge(4);
    if (!is_variable_name(name) || !query_.wants_variable(name)) continue;
    if (const std::optional<Text> value = exported(name))
      command.variables[name] = as_shell_word(*value);
  }
  if (paths_.get(kFolder).is_set()) command.folders.push_back(folder());
  if (!scripts_.empty()) command.folders.push_back(scripts_.back());
  for (auto node = running_.rbegin(); node != running_.rend(); ++node) {
    if ((*node)->first_word >= 0 && (*node)->end > (*node)->first_word)
      command.sites.push_back(
          {static_cast<std::size_t>((*node)->first_word), static_cast<std::size_t>((*node)->end)});
  }
  command.sites.erase(std::unique(command.sites.begin(), command.sites.end()), command.sites.end());
  doubt_written_files(command);
  doubt_sharing(command);

  const std::string identity = identity_of(command);
  paths_.charge(identity.size());
  if (!recorded_.insert(identity).second) return;
  if (reading_.commands.size() < kMostCommands)
    return reading_.commands.push_back(std::move(command));
  const Doubt more = {"launch",
                      fmt::format("{} may start over {} jobs, and only that many were read.",
                                  printable(file_), kMostCommands)};
  for (ShellCommand& kept : reading_.commands) add_doubt(kept, more);
}

void Interpreter::doubt_written_files(ShellCommand& command) {
  static const std::vector<std::string> kConfigs = {"*.json", "*.yaml", "*.yml"};
  for (const ShellWord& word : command.words) {
    const std::string name = base_name(word.text.substr(word.text.find('=') + 1));
    if (!written_.contains(name) || !matches_any(name, kConfigs)) continue;
    add_doubt(command, {name, fmt::format("{} writes {} before it starts training, so the job may "
                                          "get other values than those in the file now.",
                                          printable(file_), printable(name))});
  }
}

// Jobs whose variables are the same get the same devices.
void Interpreter::doubt_sharing(ShellCommand& command) {
  if (elsewhere_ > 0) return;
  const std::string job = kRunningJob + variables_of(command);
  const bool is_placed = std::ranges::any_of(
      command.variables, [](const auto& variable) { return variable.second.unresolved; });
  if (!is_placed && std::ranges::any_of(paths_.possible(paths_.tree(job)), &Value::is_set)) {
    add_doubt(command,
              {"background", fmt::format("{} starts a job while another runs in the background on "
                                         "the same devices. Each is planned alone.",
                                         printable(file_))});
  }
  if (in_background_ > 0) paths_.set(job, Value::count(1));
}

// A comment or a missing backslash has ended the command before this one.
void Interpreter::doubt_lost_flag(const Text& flag) {
  if (!follows_command_ || reading_.commands.empty()) return;
  const std::string text = string_of(flag);
  const std::string name = text.substr(0, text.find('='));
  const Doubt lost = {name,
                      fmt::format("In {}, the command ends before {}, so the flags from there on "
                                  "do not reach it. Look for a missing backslash or a comment.",
                                  printable(file_), printable(name))};
  const std::vector<ShellSpan> sites = reading_.commands.back().sites;
  for (ShellCommand& command : reading_.commands) {
    if (command.sites == sites) add_doubt(command, lost);
  }
  follows_command_ = false;
}

}  // namespace dryfit::shell
