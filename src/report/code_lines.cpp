#include "report/code_lines.h"

#include <algorithm>
#include <vector>

#include "report/wrap.h"

namespace dryfit {
namespace {

constexpr std::size_t kIndent = 4;
constexpr std::size_t kNone = std::string_view::npos;

// A place where a line may end with `mark`, in place of the spaces there.
struct Gap {
  std::size_t at;
  std::string_view mark;
  bool is_last_resort = false;
};

std::string break_line(std::string_view line, const std::vector<Gap>& gaps, std::size_t width) {
  const std::string indent(line.find_first_not_of(' ') + kIndent, ' ');
  std::string lines;
  std::size_t from = 0;
  for (auto next = gaps.begin(); next != gaps.end();) {
    const std::size_t room = width - std::min(width, from > 0 ? indent.size() : 0);
    if (line.size() - from <= room) break;
    auto chosen = next;
    for (auto gap = next; gap != gaps.end() && gap->at - from + gap->mark.size() <= room; ++gap) {
      if (!gap->is_last_resort || chosen->is_last_resort || chosen->at - from < room / 2)
        chosen = gap;
    }
    lines.append(line.substr(from, chosen->at - from)).append(chosen->mark).append('\n' + indent);
    from = std::min(line.find_first_not_of(' ', chosen->at), line.size());
    next = std::find_if(chosen + 1, gaps.end(), [&](const Gap& gap) { return gap.at > from; });
  }
  return lines.append(line.substr(from)) + '\n';
}

std::string break_comment(std::string_view line, std::size_t width) {
  if (line.size() <= width) return std::string(line) + '\n';
  std::string lines = wrap(line, 2, kTerminalWidth - width);
  for (std::size_t end = 0; (end = lines.find("\n ", end)) != kNone;) lines[++end] = '#';
  return lines;
}

template <typename Break>
std::string each_line(std::string_view text, const Break& broken) {
  std::string lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    lines += broken(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

}  // namespace

std::string break_shell(std::string_view script, std::size_t width) {
  char quote = 0;
  bool in_json = false;
  bool in_string = false;  // of that JSON
  return each_line(script, [&](std::string_view line) {
    const std::size_t start = line.find_first_not_of(" \t");
    if (quote == 0 && line.starts_with('#')) return break_comment(line, width);
    std::vector<Gap> gaps;
    for (std::size_t i = start; i < line.size(); ++i) {
      const std::string_view rest = line.substr(i);
      if (line[i] == '\\' && quote != '\'') {
        ++i;
      } else if (quote != 0) {
        if (line[i] == quote) quote = 0;
        in_string ^= line[i] == '"' && !line.substr(0, i).ends_with('\\');
        if (in_json && !in_string && line[i] == ',') gaps.push_back({i + 1, "", true});
      } else if (line[i] == '\'' || line[i] == '"') {
        quote = line[i];
        in_json = rest.starts_with("'{\"");
        in_string = false;
      } else if (rest.starts_with(" #")) {
        break;
      } else if (rest.size() > 2 && line[i] == ' ' && line[i + 1] != ' ') {
        gaps.push_back({i, " \\", line[i + 1] != '-'});  // a flag keeps its value
      }
    }
    return start == kNone ? "\n" : break_line(line, gaps, width);
  });
}

// For the lines that dryfit writes, whose strings hold no brackets and no "#".
std::string break_python(std::string_view code, std::size_t width) {
  return each_line(code, [&](std::string_view line) {
    if (line.starts_with('#') || line.size() <= width) return break_comment(line, width);
    const std::size_t comment = line.find("  # ");
    const std::string above =
        comment == kNone ? "" : break_comment(line.substr(comment + 2), width);
    line = line.substr(0, comment);
    std::vector<Gap> gaps;
    int depth = 0;
    for (std::size_t i = 0; i + 1 < line.size(); ++i) {
      const bool opens = line[i] == '(' || line[i] == '[';
      depth += opens ? 1 : line[i] == ')' || line[i] == ']' ? -1 : 0;
      if (opens || (depth > 0 && line.substr(i).starts_with(", ")))
        gaps.push_back({i + 1, "", opens});
    }
    return above + break_line(line, gaps, width);
  });
}

}  // namespace dryfit
