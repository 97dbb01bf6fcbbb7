#include <algorithm>

#include "core/text.h"
#include "shell/letters.h"
#include "shell/shell.h"

namespace dryfit {
namespace {

// An apostrophe within a word opens none.
char open_quote_after(std::string_view line, char quote) {
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (quote != 0) {
      quote = line[i] == quote ? '\0' : quote;
    } else if (line[i] == '\\') {
      ++i;
    } else if (line[i] == '"' || (line[i] == '\'' && (i == 0 || !is_name_character(line[i - 1])))) {
      quote = line[i];
    }
  }
  return quote;
}

}  // namespace

ShellDialect dialect_of(std::string_view script, const std::string& file) {
  const std::string name = to_lower(file);
  if (name.ends_with(".ps1")) return ShellDialect::PowerShell;
  if (name.ends_with(".bat") || name.ends_with(".cmd")) return ShellDialect::Cmd;
  if (script.starts_with("#!"))
    return script.substr(0, script.find('\n')).ends_with("pwsh") ? ShellDialect::PowerShell
                                                                 : ShellDialect::Bash;
  char quote = 0;
  for (const std::string& line : split(to_lower(script), "\n")) {
    if (quote == 0 && line.starts_with('#')) continue;
    const bool starts_quoted = quote != 0;
    quote = open_quote_after(line, quote);
    if (starts_quoted || quote != 0) continue;
    if (line.ends_with('\\')) break;
    const std::string_view target = trim(std::string_view(line).substr(0, line.find('=')));
    const bool sets = target.size() < line.size() && !target.empty();
    if (line.starts_with("$env:") || (line.ends_with(" `") && std::ranges::count(line, '`') == 1) ||
        (sets && target[0] == '$' && shell::is_variable_name(target.substr(1))))
      return ShellDialect::PowerShell;
    if (line.ends_with(" ^") || line == "@echo off" ||
        (sets && target.starts_with("set ") &&
         shell::is_variable_name(target.substr(target.starts_with("set \"") ? 5 : 4))))
      return ShellDialect::Cmd;
  }
  return ShellDialect::Bash;
}

}  // namespace dryfit
