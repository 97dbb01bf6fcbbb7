#pragma once

// What a framework's keys mean. One table serves both to read a job and to write a fix.

#include <nlohmann/json.hpp>

#include "input/document.h"
#include "job/change.h"

namespace dryfit {

// What a fix writes into a recipe, a launch line or a script.
struct Assignment {
  enum class When : std::uint8_t {
    Always,
    IfThere,  // the setting belongs elsewhere, but this key must not disagree with it
    Append,   // the key is a list, and the value joins it
  };

  std::string key;
  nlohmann::ordered_json value;
  When when = When::Always;
};
using Assignments = std::vector<Assignment>;

inline Assignment if_there(std::string key, nlohmann::ordered_json value) {
  return {std::move(key), std::move(value), Assignment::When::IfThere};
}

struct KeyRow {
  struct Spelling {
    std::string_view theirs;  // written as JSON where it is that, and else as a string
    std::string_view ours;
  };
  enum class Use : std::uint8_t {
    Both,
    Read,
    Write,  // the framework's reader has a rule of its own for the key
    Echo,   // read, and written only so as not to disagree with the setting's home
  };

  SettingKey setting;
  // Apart by spaces; empty for the setting's own name and aliases. A fix is written to those that
  // the file has, or else to the first.
  std::string_view keys;
  // Where there are any, the row is for these values alone.
  std::vector<Spelling> values;
  Assignments beside;  // written along with it
  Use use = Use::Both;

  Names names() const;
};
using KeyRows = std::vector<KeyRow>;

// Every key of a framework is in a row or a list here, or is taken by a rule of its reader. Lists
// are apart by spaces, and a pattern may start or end with "*".
struct KeyTable {
  struct Refusal {
    std::string_view keys;
    std::string_view what;  // completes "asks for"
  };

  KeyRows rows;
  std::vector<Refusal> refused;  // unless they are off, they make it another kind of job
  // Unless they are off, they move memory in a way that is not modelled. This comes before a
  // pattern of `harmless`, and after a whole name there.
  std::string_view unsure;
  std::string_view harmless;
};

// By the first row that can say the change; empty if none can.
Assignments write_change(const KeyRows& rows, const Change& change, const Document& document);
// The same, but only to keys that the document has already.
Assignments rewrite_change(const KeyRows& rows, const Change& change, const Document& document);

// A number, a boolean, a string, or null for none.
nlohmann::ordered_json typed_value(SettingKey setting, const std::string& text);

}  // namespace dryfit
