#pragma once

// The one table of settings. Flags, help, assumptions and the reference page all come from it.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/version.h"

namespace dryfit {

using Names = std::vector<std::string>;

struct Setting {
  enum class Type : std::uint8_t {
    Boolean,
    Integer,
    Number,
    Choice,
    List,
    Size,
    Release,
    Text,
    NotModelled,  // changes memory in a way that dryfit cannot work out, so it is refused
  };

  std::string_view name;
  Type type;
  std::string_view help;
  std::string_view fallback;  // the default; in brackets where it depends on the rest of the job
  std::string_view aliases;   // other names, apart by spaces
  // For a Choice, apart by spaces. Other spellings of one follow it after "=".
  std::string_view choices;
  double least = 0;
  double most = 0;

  Names choice_names() const;
};

std::span<const Setting> all_settings();

// By name or alias, in any case and with "-" for "_". Throws Error with the nearest name.
const Setting& find_setting(std::string_view name, std::span<const Setting> table = all_settings());

// A Choice is held as its place among the choices.
using Value = std::variant<bool, std::int64_t, double, Names, Version, std::string>;

// Throws Error for text that is not a value of the setting.
Value parse_value(const Setting& setting, std::string_view text);

// What the user said, checked one value at a time. A later value replaces an earlier one.
class Settings {
 public:
  void set(const Setting& setting, std::string_view text) {
    values_[setting.name] = parse_value(setting, text);
  }

  bool has(std::string_view name) const { return values_.contains(name); }

  template <typename T>
  std::optional<T> get(std::string_view name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::nullopt : std::optional(std::get<T>(found->second));
  }

 private:
  std::map<std::string_view, Value> values_;
};

}  // namespace dryfit
