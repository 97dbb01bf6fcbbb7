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
  // "dialect:key", apart by spaces: the keys that give it as they are in a framework's files.
  // "trainer" alone stands for its own name and aliases in the Trainer's and TRL's arguments.
  std::string_view keys;

  Names choice_names() const;
};

std::span<const Setting> all_settings();

// By name or alias, in any case and with "-" for "_". Absent if there is none.
const Setting* look_up_setting(std::string_view name,
                               std::span<const Setting> table = all_settings());
// Likewise, but it throws Error with the nearest name.
const Setting& find_setting(std::string_view name, std::span<const Setting> table = all_settings());

inline constexpr std::size_t kLongestValue = 4096;
inline constexpr std::int64_t kAuto = -1;

// A Choice is held as its place among the choices.
using Value = std::variant<bool, std::int64_t, double, Names, Version, std::string>;

// Throws Error for text that is not a value of the setting.
Value parse_value(const Setting& setting, std::string_view text);

// Where a value comes from. A later kind overrides an earlier one.
struct Origin {
  enum class Kind : std::uint8_t { Default, Recipe, Launch, Flag };

  Kind kind = Kind::Flag;
  std::string place;  // the file; for a default, whose it is
  std::string key;    // as the file spells it
};

// What the user's flags and files say, checked one value at a time.
class Settings {
 public:
  struct Entry {
    Value value;
    std::string text;
    Origin origin;
  };

  // Throws Error for a bad value, and where two recipes disagree.
  void set(const Setting& setting, std::string_view text, const Origin& origin = {});
  void set(std::string_view name, std::string_view text, const Origin& origin = {}) {
    set(find_setting(name), text, origin);
  }
  // A framework's default. It gives way to everything, earlier defaults included.
  void suggest(std::string_view name, std::string_view text, std::string why);
  void erase(const Setting& setting) { entries_.erase(setting.name); }

  const Entry* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  bool is_given(std::string_view name) const {
    return has(name) && find(name)->origin.kind != Origin::Kind::Default;
  }
  bool is_flag(std::string_view name) const {
    return has(name) && find(name)->origin.kind == Origin::Kind::Flag;
  }
  // "--bf16", or "bf16.enabled in ds.json".
  std::string spelling(std::string_view name) const;

  template <typename T>
  std::optional<T> get(std::string_view name) const {
    const Entry* entry = find(name);
    return entry == nullptr ? std::nullopt : std::optional(std::get<T>(entry->value));
  }

  const std::map<std::string_view, Entry>& entries() const { return entries_; }

  std::vector<std::string> unknown;  // keys of files and launch lines that mean nothing to dryfit
  std::vector<std::string> notes;    // what those files ask for that is not modelled

 private:
  std::map<std::string_view, Entry> entries_;
};

}  // namespace dryfit
