#pragma once

// Splits a shell script into commands and words. It runs nothing.

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit {

using ShellVariables = std::map<std::string, std::string>;

struct ShellWord {
  std::string text;         // an expansion that cannot be known stays as it is written
  bool unresolved = false;  // it has one
  bool splits = false;      // which is not quoted, so it may be several words
};

struct ShellCommand {
  struct Span {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  std::vector<std::string> words;
  std::vector<Span> spans;   // of each word in the script; those of one variable overlap
  ShellVariables variables;  // those set before it in the script, or at its start
};

// Knows quotes, continued lines, comments, separators and redirections, and expands the variables
// that the script itself sets. Any other expansion stays as it is written. Errors start with
// `file`.
std::vector<ShellCommand> split_script(std::string_view text, const std::string& file);

// One line that a shell splits into exactly these words.
std::string join_for_shell(const std::vector<std::string>& words);

}  // namespace dryfit
