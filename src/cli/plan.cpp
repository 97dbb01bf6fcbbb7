#include <fmt/ranges.h>

#include "cli/commands.h"
#include "dryfit.h"
#include "job/settings.h"
#include "report/wrap.h"

namespace dryfit::cli {
namespace {

constexpr std::size_t kHelpColumn = 33;

void print_help() {
  fmt::print(
      "dryfit plan --model NAME [--gpu NAME] [SETTING ...] [--json]\n\n"
      "Names take - or _. A boolean is given alone, or as true or false. Defaults are in "
      "brackets.\n"
      "Exit status: 0 it fits, 1 it does not or is tight, 2 bad input.\n\n");
  for (const Setting& setting : all_settings()) {
    if (setting.type == Setting::Type::NotModelled) continue;
    std::string text(setting.help);
    if (!setting.choices.empty())
      text += fmt::format(": {}", fmt::join(setting.choice_names(), ", "));
    if (std::string_view fallback = setting.fallback; !fallback.empty()) {
      if (fallback.starts_with('(')) fallback = fallback.substr(1, fallback.size() - 2);
      text += fmt::format(" [{}]", fallback);
    }
    if (!setting.aliases.empty())
      text += fmt::format(" (also --{})", fmt::join(split(setting.aliases, " "), ", --"));
    fmt::print("  --{:<{}}{}", setting.name, kHelpColumn - 4, wrap(text, kHelpColumn, kHelpColumn));
  }
}

}  // namespace

int run_plan(const Arguments& arguments) {
  if (arguments.help) {
    print_help();
    return 0;
  }
  const Answer answer = plan(arguments.words);
  fmt::print("{}", arguments.json ? answer.json : answer.text);
  return answer.fits.value_or(true) ? kFits : kDoesNotFit;
}

}  // namespace dryfit::cli
