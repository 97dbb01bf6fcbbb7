#include "input/config_keys.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {

using nlohmann::json;

ConfigKeys::ConfigKeys(const json& object, std::string_view file, std::string prefix)
    : object_(&object), file_(file), prefix_(std::move(prefix)) {}

bool ConfigKeys::is_truthy(std::string_view key) const {
  return has_value(key) && !at(key).empty() && parse_boolean(spelling(key)).value_or(true);
}

std::int64_t ConfigKeys::integer(std::string_view key, std::int64_t fallback, std::int64_t least,
                                 std::int64_t most) const {
  if (!has(key)) return fallback;
  const std::optional<std::int64_t> value = parse_integer(spelling(key));
  if (value && *value >= least && *value <= most) return *value;
  refuse(key, fmt::format("but must be a whole number from {} to {}. Correct it.", least,
                          with_commas(most)));
}

std::vector<std::int64_t> ConfigKeys::integers(std::string_view key,
                                               std::vector<std::int64_t> fallback,
                                               std::int64_t least, std::int64_t most) const {
  if (!has_value(key)) return fallback;
  std::vector<std::int64_t> values;
  for (const json& item : at(key).is_array() ? at(key) : json::array({at(key)})) {
    const auto value = parse_integer(item.is_string() ? item.get<std::string>() : item.dump());
    if (!value || *value < least || *value > most) {
      refuse(key, fmt::format("but must hold whole numbers from {} to {}. Correct it.", least,
                              with_commas(most)));
    }
    values.push_back(*value);
  }
  return values;
}

double ConfigKeys::number(std::string_view key, double fallback, double most) const {
  if (!has_value(key)) return has(key) ? 0 : fallback;
  const std::optional<double> value = parse_number(spelling(key));
  if (value && *value >= 0 && *value <= most) return *value;
  refuse(key, fmt::format("but must be a number from 0 to {}. Correct it.", most));
}

bool ConfigKeys::flag(std::string_view key, bool fallback) const {
  if (!has_value(key)) return !has(key) && fallback;
  if (const std::optional<bool> value = parse_boolean(spelling(key))) return *value;
  refuse(key, "but must be true or false. Correct it.");
}

std::string ConfigKeys::text(std::string_view key, std::string_view fallback) const {
  if (!has_value(key)) return std::string(fallback);
  if (!at(key).is_string()) refuse(key, "but must be a name in quotes. Correct it.");
  return std::string(trim(spelling(key)));
}

std::vector<std::string> ConfigKeys::texts(std::string_view key) const {
  if (!has_value(key)) return {};
  const json& list = at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&json::is_string))) {
    refuse(key, "but must be a list of names in quotes. Correct it.");
  }
  std::vector<std::string> names;
  for (const json& name : list) names.emplace_back(trim(name.get_ref<const std::string&>()));
  return names;
}

ConfigKeys ConfigKeys::object(std::string_view key) const {
  static const json empty = json::object();
  if (has_value(key) && !at(key).is_object()) refuse(key, "but must be an object. Correct it.");
  return {has_value(key) ? at(key) : empty, file_, path(key) + "."};
}

void ConfigKeys::refuse(std::string_view key, std::string_view problem) const {
  const std::string value =
      has(key) ? printable(at(key).dump(-1, ' ', /*ensure_ascii=*/true)) : "left at its default";
  throw Error("{}: {} is {}, {}", printable(file_), path(key), value, problem);
}

std::string ConfigKeys::spelling(std::string_view key) const {
  return at(key).is_string() ? at(key).get<std::string>() : at(key).dump();
}

}  // namespace dryfit
