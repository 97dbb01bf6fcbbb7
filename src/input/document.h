#pragma once

// A config file, or a launch line's arguments, as a flat list of keys that a reader takes from.

#include <map>

#include "core/bytes.h"
#include "job/settings.h"

namespace dryfit {

// Users' recipes and launch scripts take a few KiB.
inline constexpr Bytes kLargestRecipe = kMiB;

// Names are in lower case, with "_" for "-" and dots between the levels of nesting. A list of plain
// values is one value, with commas. A key with no value, or null, is not among `keys`.
class Document {
 public:
  struct Key {
    std::string text;
    Origin origin;
    bool unresolved = false;  // it holds a variable whose value is not known
  };

  // JSON or YAML.
  static Document parse(std::string_view text, const Origin& origin);

  // A value that is itself JSON, as launch lines have them, becomes keys under `name`.
  void add(std::string_view name, std::string_view text, const Origin& origin,
           bool unresolved = false);
  void override_with(Document other);

  const Key* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  // `patterns` are apart by spaces, and each may start or end with "*".
  bool has_any(std::string_view patterns) const;
  std::optional<Key> take(std::string_view name);
  // Those that match, as a document of their own. `prefix` is cut from their names.
  Document extract(std::string_view patterns, std::string_view prefix = "");
  void drop(std::string_view patterns) { extract(patterns); }

  std::map<std::string, Key> keys;
  std::map<std::string, Origin> nulls;  // which may mean "no limit"
  std::string command;                  // the framework's subcommand, such as "sft"
  bool is_run_as_module = false;        // that subcommand's own, and not by the framework's command
};

}  // namespace dryfit
