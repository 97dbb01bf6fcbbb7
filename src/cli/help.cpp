#include <fmt/ranges.h>

#include "cli/commands.h"
#include "report/wrap.h"

namespace dryfit::cli {

void print_settings(std::span<const Setting> table) {
  constexpr std::size_t kHelpColumn = 33;
  for (const Setting& setting : table) {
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

}  // namespace dryfit::cli
