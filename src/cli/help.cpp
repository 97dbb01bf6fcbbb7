#include <fmt/ranges.h>

#include "cli/commands.h"
#include "core/text.h"
#include "report/wrap.h"

namespace dryfit::cli {
namespace {

std::string help_of(const Setting& setting) {
  constexpr std::size_t kHelpColumn = 28;
  std::string text(setting.help);
  if (!setting.choices.empty())
    text += fmt::format(": {}", fmt::join(setting.choice_names(), ", "));
  if (std::string_view fallback = setting.fallback; !fallback.empty()) {
    if (fallback.starts_with('(')) fallback = fallback.substr(1, fallback.size() - 2);
    text += fmt::format(" [{}]", fallback);
  }
  if (!setting.aliases.empty())
    text += fmt::format(" (also --{})", fmt::join(split(setting.aliases, " "), ", --"));
  const std::string flag = fmt::format("  --{}", setting.name);
  const bool has_room = flag.size() + 2 <= kHelpColumn;
  return (has_room ? "" : flag + '\n') +
         after(fmt::format("{:<{}}", has_room ? flag : "", kHelpColumn), text);
}

std::string examples(std::string_view lines) {
  std::string text = "Examples:\n";
  for (const std::string& line : split(lines, "\n")) text += "  " + line + '\n';
  return text + '\n';
}

}  // namespace

std::vector<Setting> options_of(const Command& command) {
  std::vector<Setting> options;
  if (command.settings != nullptr) {
    options.assign(command.settings().begin(), command.settings().end());
  }
  if (command.settings != nullptr && command.has_page) {
    options.push_back(
        {"html", Setting::Type::Text, "also write the report to this file, as a page"});
    if (look_up_setting("force", options) == nullptr)
      options.push_back(
          {"force", Setting::Type::Boolean, "let --html replace a file that is no page"});
  }
  if (command.takes != Command::Takes::Word)
    options.push_back(
        {"json", Setting::Type::Boolean, "print one JSON object in place of the text"});
  return options;
}

std::string usage() {
  std::string text = examples(
      "dryfit plan Qwen/Qwen3-8B --gpu rtx4090 --lora_r 16 --max_length 4096\n"
      "dryfit fit --recipe sft.yaml --gpu 4xh100\n"
      "dryfit explain train.log\n"
      "dryfit run --gpu h100 -- python train.py\n");
  text += "Will this fine-tuning job fit on that GPU?\n\n";
  for (const Command* command : kCommands)
    text += after(fmt::format("  dryfit {:<12}", command->name), command->summary);
  return text + "\n`dryfit COMMAND --help` lists the settings.\n";
}

std::string help_of(const Command& command) {
  std::string text = examples(command.examples);
  for (const std::string& paragraph : split(command.about, "\n")) text += wrap(paragraph, 0);
  const std::vector<Setting> options = options_of(command);
  if (!options.empty()) text += '\n';
  for (const Setting& option : options) text += help_of(option);
  return text;
}

}  // namespace dryfit::cli
