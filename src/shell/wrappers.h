#pragma once

// Programs that only start another: nohup, env, srun, mpirun, `uv run`, `docker run` and their
// like.

#include <functional>
#include <map>

#include "shell/letters.h"

namespace dryfit::shell {

using Variables = std::map<std::string, Text>;
// A variable's value, if it is exported.
using Environment = std::function<std::optional<Text>(const std::string&)>;

struct Wrapped {
  Texts command;
  bool starts_clean = false;  // with none of the caller's variables, as in a container
  bool is_elsewhere = false;  // on another machine, or on devices of its own
  Variables variables;
  std::vector<std::string> removed;
  std::optional<Text> folder;
  // Unknown words among its options, and files of variables. Either may change the launch.
  Texts unread;
};

// Absent if `words` start no other program in a way that is known here.
std::optional<Wrapped> unwrap(Arguments words, const Environment& environment);

// A program's options, with the value of each that has one.
struct Options {
  std::vector<std::pair<std::string, Text>> given;  // in order; the names keep their dashes
  Texts unread;                                     // unknown words among them
  Arguments rest;

  // The last of those that has one of the `names`, which are apart by spaces.
  std::optional<Text> find(std::string_view names) const;
};

// Either the options that are `listed` have a value, or else all others do.
enum class Listed : std::uint8_t { HaveValue, HaveNone };
Options read_options(Arguments words, Listed kind, std::string_view listed);

}  // namespace dryfit::shell
