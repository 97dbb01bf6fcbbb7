#include "job/resolve_techniques.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {

void doubt_setting(Defaults& defaults, SettingKey key, std::string_view why) {
  const Settings::Entry* entry = defaults.settings.find(key);
  const bool is_spelled = entry != nullptr && !entry->origin.key.empty();
  defaults.settings.doubt(is_spelled ? printable(entry->origin.key) : std::string(key.name()),
                          fmt::format("{} {}.", defaults.settings.spelling(key), why));
}

void decline(Defaults& defaults, SettingKey key, std::string_view why) {
  if (defaults.settings.is_flag(key))
    throw Error("--{} {}. Change it, or leave it out.", key.name(), why);
  doubt_setting(defaults, key, why);
}

std::vector<std::pair<std::string, std::string>> options_in(Defaults& defaults,
                                                            TypedKey<std::string> key) {
  const std::string text = defaults.settings.get(key).value_or("");
  std::vector<std::pair<std::string, std::string>> options;
  bool is_read = true;
  if (text.starts_with('{')) {
    const auto object = nlohmann::ordered_json::parse(text, nullptr, false);
    is_read = object.is_object();
    for (auto at = object.begin(); is_read && at != object.end(); ++at)
      options.emplace_back(at.key(), at->is_string() ? at->get<std::string>() : at->dump());
  } else {
    for (const std::string_view option : split(text, ",")) {
      const std::size_t equals = option.rfind('=');
      is_read &= equals != std::string_view::npos;
      options.emplace_back(trim(option.substr(0, equals)), trim(option.substr(equals + 1)));
    }
  }
  if (is_read) return options;
  decline(defaults, key,
          fmt::format("is '{}', which is neither JSON nor name=value pairs", printable(text)));
  return {};
}

}  // namespace dryfit
