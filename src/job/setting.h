#pragma once

// A row of a table of settings, and its values.

#include <cstdint>
#include <span>
#include <stdexcept>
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
    Tokens,  // an Integer, where "4k" is 4096
    Release,
    Text,
    Repeated,  // each use adds one
    Count,     // an Integer, or "auto", which is also spelled "all"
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

inline constexpr std::size_t kLongestValue = 4096;
inline constexpr std::int64_t kAuto = -1;

// A Choice is held as its place among the choices.
using Value = std::variant<bool, std::int64_t, double, Names, Version, std::string>;

// Throws Error for text that is not a value of the setting.
Value parse_value(const Setting& setting, std::string_view text);

template <typename T>
constexpr bool is_held_as(Setting::Type type) {
  using enum Setting::Type;
  switch (type) {
    case Boolean:
      return std::is_same_v<T, bool>;
    case Choice:
      return std::is_enum_v<T> || std::is_same_v<T, std::int64_t>;
    case Number:
      return std::is_same_v<T, double>;
    case List:
    case Repeated:
      return std::is_same_v<T, Names>;
    case Release:
      return std::is_same_v<T, Version>;
    case Text:
      return std::is_same_v<T, std::string>;
    default:
      return std::is_same_v<T, std::int64_t>;
  }
}

// Where this is evaluated by the compiler, a name that the table lacks does not compile.
constexpr const Setting& row_of(std::span<const Setting> table, std::string_view name) {
  for (const Setting& setting : table) {
    if (setting.name == name) return setting;
  }
  throw std::logic_error("the table has no setting of this name");
}

}  // namespace dryfit
