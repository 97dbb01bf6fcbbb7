#include "shell/shell.h"

#include <algorithm>

#include "core/text.h"
#include "shell/interpreter.h"

namespace dryfit {

ShellReading read_shell(std::string_view script, const std::string& file, const ShellQuery& query) {
  return shell::Interpreter(file, query).read(script);
}

std::string join_for_shell(const std::vector<std::string>& words) {
  const auto is_plain = [](char c) {
    return is_name_character(c) || std::string_view("-+./:,=@%").find(c) != std::string_view::npos;
  };
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    if (!word.empty() && std::ranges::all_of(word, is_plain)) {
      line += word;
      continue;
    }
    line += '\'';
    for (const char c : word) line += c == '\'' ? R"('\'')" : std::string(1, c);
    line += '\'';
  }
  return line;
}

}  // namespace dryfit
