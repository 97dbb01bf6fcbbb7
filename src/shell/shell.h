#pragma once

// Works out which commands a shell script may run, and with what words. It runs nothing.
//
// The script is read as if started with no arguments, in an environment that is not known. So
// `${GPUS:-4}` is 4, "$@" is empty, and `$HOME` or `$(nproc)` stays as it is written. A test that
// cannot be decided is followed both ways; paths.h says how that stays cheap.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/doubt.h"

namespace dryfit {

struct ShellWord {
  std::string text;
  bool unresolved = false;
  bool splits = false;           // an unresolved, unquoted expansion: it may be several words
  std::vector<std::int32_t> at;  // each character's offset in the script, or -1
};

// Offsets in the script.
struct ShellSpan {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const ShellSpan&) const = default;
  bool operator<(const ShellSpan& other) const {
    return begin != other.begin ? begin < other.begin : end < other.end;
  }
};

// A program's start, without the likes of nohup, srun or `docker run` before it.
struct ShellCommand {
  std::vector<ShellWord> words;
  std::map<std::string, ShellWord> variables;  // of its environment, with those that Slurm sets
  std::vector<Doubt> doubts;                   // what was not understood on the way to it
  // Where `cd` led, and the folder of a script that this one started.
  std::vector<std::filesystem::path> folders;
  // Its words as written, then those of each command around it, such as `bash -c "..."`.
  std::vector<ShellSpan> sites;
};

// Only what is asked for is worked out, since the rest may differ from path to path.
struct ShellQuery {
  std::function<bool(const std::vector<ShellWord>&)> wants_command;
  std::function<bool(std::string_view)> wants_variable;
  // Gives the text of a file that the script sources or starts, or throws Error.
  std::function<std::string(const std::filesystem::path&)> read_file;
};

struct ShellReading {
  std::vector<ShellCommand> commands;
  std::vector<ShellSpan> statements;  // every simple command and assignment that was reached
  std::vector<Doubt> doubts;
  std::size_t exit_line = 0;  // of an `exit` that no path gets past, or 0
};

enum class ShellDialect : std::uint8_t { Bash, PowerShell, Cmd };

// By the name of the file, or else by how it continues lines and sets variables.
ShellDialect dialect_of(std::string_view script, const std::string& file);

// Errors start with `file`.
ShellReading read_shell(std::string_view script, const std::string& file, const ShellQuery& query);

// One line that a shell splits into exactly these words.
std::string join_for_shell(const std::vector<std::string>& words);

}  // namespace dryfit
