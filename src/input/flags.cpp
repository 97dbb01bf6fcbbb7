#include "input/flags.h"

#include "core/error.h"
#include "core/text.h"

namespace dryfit {

Settings parse_flags(std::span<const std::string> words, std::span<const Setting> table) {
  Settings settings;
  for (auto word = words.begin(); word != words.end();) {
    const std::string_view flag = *word++;
    if (!flag.starts_with("--") || flag == "--") {
      throw Error("expected a flag, not '{}'. Flags are given as --name value; --help lists them.",
                  printable(flag));
    }
    const std::size_t equals = flag.find('=');
    const Setting& setting = find_setting(flag.substr(0, equals).substr(2), table);
    const auto value_follows = [&] { return word != words.end() && !word->starts_with("--"); };

    std::string value;
    if (equals != std::string_view::npos) {
      value = flag.substr(equals + 1);
    } else if (value_follows()) {
      value = *word++;
    } else if (setting.type == Setting::Type::Boolean) {
      value = "true";
    } else {
      throw Error("--{} needs a value: {}.", setting.name, setting.help);
    }
    while (setting.type == Setting::Type::List && value_follows()) value += ',' + *word++;
    settings.set(setting, value);
  }
  return settings;
}

Names with_model_named(std::span<const std::string> words) {
  Names named(words.begin(), words.end());
  if (!named.empty() && !named.front().starts_with('-')) named.insert(named.begin(), "--model");
  return named;
}

}  // namespace dryfit
