#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.h"
#include "core/error.h"
#include "core/text.h"
#include "input/model_catalog.h"
#include "job/device.h"

namespace dryfit::cli {
namespace {

constexpr std::string_view kShells = "bash zsh fish";

std::vector<Setting> flags_of(const Command& command) {
  std::vector<Setting> flags = options_of(command);
  if (command.takes == Command::Takes::SettingsAndJob)
    flags.insert(flags.end(), all_settings().begin(), all_settings().end());
  return flags;
}

// Empty where the shell should offer files.
std::string values_of(const Setting& setting) {
  Names values = setting.choice_names();
  if (setting.name == "gpu") {
    for (const Device& card : device_catalog()) values.push_back(card.id);
  } else if (setting.name == "model") {
    values = catalog_ids();
  }
  return fmt::format("{}", fmt::join(values, " "));
}

// zsh runs it too, through bashcompinit.
std::string bash_script() {
  Names names;
  std::string flags;
  std::map<std::string_view, std::string> values;
  for (const Command* command : kCommands) {
    names.emplace_back(command->name);
    flags += fmt::format("      {}) offer=\"--help", command->name);
    for (const Setting& setting : flags_of(*command)) {
      flags += fmt::format(" --{}", setting.name);
      values[setting.name] = values_of(setting);
    }
    flags += "\" ;;\n";
  }
  std::string cases;
  for (const auto& [name, words] : values) {
    if (!words.empty()) cases += fmt::format("      --{}) offer=\"{}\" ;;\n", name, words);
  }
  return fmt::format(R"sh(_dryfit() {{
  local word="${{COMP_WORDS[COMP_CWORD]}}" offer=
  COMPREPLY=()
  case " ${{COMP_WORDS[*]:0:$COMP_CWORD}} " in *" -- "*) return ;; esac
  if [ "$COMP_CWORD" = 1 ]; then
    offer="{} --help --version"
  elif [ "${{word#-}}" != "$word" ]; then
    case "${{COMP_WORDS[1]}}" in
{}    esac
  else
    case "${{COMP_WORDS[COMP_CWORD - 1]}}" in
      completion) offer="{}" ;;
{}    esac
  fi
  COMPREPLY=($(compgen -W "$offer" -- "$word"))
}}
complete -o default -F _dryfit dryfit
)sh",
                     fmt::join(names, " "), flags, kShells, cases);
}

std::string quoted_for_fish(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) {
    if (letter == '\'' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '\'';
}

std::string fish_script() {
  std::string script = fmt::format(
      "complete -c dryfit -f -n '__fish_seen_subcommand_from completion' -a '{}'\n", kShells);
  for (const Command* command : kCommands) {
    script += fmt::format("complete -c dryfit -f -n __fish_use_subcommand -a {} -d {}\n",
                          command->name, quoted_for_fish(command->summary));
    for (const Setting& setting : flags_of(*command)) {
      const std::string values = values_of(setting);
      script +=
          fmt::format("complete -c dryfit -n '__fish_seen_subcommand_from {}' -l {} -d {}{}\n",
                      command->name, setting.name, quoted_for_fish(setting.help),
                      !values.empty()                          ? " -x -a " + quoted_for_fish(values)
                      : setting.type == Setting::Type::Boolean ? ""
                                                               : " -r");
    }
  }
  return script;
}

int run_completion(const Arguments& arguments) {
  const std::string shell = arguments.words.size() == 1 ? to_lower(arguments.words.front()) : "";
  if (!is_among(shell, kShells))
    throw Error("name one shell: `dryfit completion bash`, zsh or fish.");
  if (shell == "zsh")
    fmt::print(
        "(( $+functions[compdef] )) || {{ autoload -U compinit && compinit; }}\nautoload -U "
        "bashcompinit && bashcompinit\n");
  fmt::print("{}", shell == "fish" ? fish_script() : bash_script());
  return 0;
}

}  // namespace

const Command kCompletion = {
    .name = "completion",
    .summary = "completion for bash, zsh or fish",
    .examples =
        "source <(dryfit completion bash)    # in ~/.bashrc\n"
        "source <(dryfit completion zsh)     # in ~/.zshrc\n"
        "dryfit completion fish | source     # in ~/.config/fish/config.fish\n",
    .about = "Prints a script that completes commands, settings, cards and models.\n",
    .run = run_completion,
    .takes = Command::Takes::Word,

};

}  // namespace dryfit::cli
