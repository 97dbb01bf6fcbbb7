#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "fit/text_edits.h"
#include "input/launch_line.h"

namespace dryfit {
namespace {

using Json = nlohmann::ordered_json;

Names as_words(const Json& value) {
  if (value.is_boolean()) return {value.get<bool>() ? "True" : "False"};
  if (!value.is_array()) return {value.is_string() ? value.get<std::string>() : value.dump()};
  Names words;
  for (const Json& item : value) words.push_back(as_words(item).front());
  return words;
}

// "--Max-Length=8" is about max_length.
std::string subject_of(const std::string& word) {
  std::string name = as_name(word.substr(0, word.find('=')));
  name.erase(0, name.find_first_not_of('_'));
  return name;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

}  // namespace

std::string set_argument(std::string script, const std::string& key, const Json& value) {
  const ShellCommand command = find_launches(script, "the launch line").front();
  const auto& [words, spans, variables] = command;
  Names written = as_words(value);
  for (std::size_t i = words.size(); i-- > 0;) {
    const std::size_t equals = words[i].find('=');
    const std::string subject = subject_of(words[i]);
    if ((subject != key && subject != "no_" + key) ||
        (!words[i].starts_with("--") && equals == std::string::npos))
      continue;
    // A variable that holds several words stays as it is, and a later flag overrides it.
    if (script[spans[i].begin] == '$') break;
    std::size_t last = i;
    while (equals == std::string::npos && last + 1 < words.size() &&
           !words[last + 1].starts_with("--") &&
           (last == i || (value.is_array() && words[last + 1].find('=') == std::string::npos)))
      ++last;
    if (last + 1 < words.size() && spans[last + 1].begin < spans[last].end) break;
    const std::string name = subject == key ? words[i].substr(0, equals) : "--" + key;
    if (equals != std::string::npos && written.size() == 1) {
      written = {name + '=' + written.front()};
    } else {
      written.insert(written.begin(), name);
    }
    return script.replace(spans[i].begin, spans[last].end - spans[i].begin,
                          join_for_shell(written));
  }
  written.insert(written.begin(), "--" + key);
  // On a line of its own, where the last flag has one.
  const std::size_t line = script.rfind('\n', spans.back().begin) + 1;
  const std::string gap =
      line <= spans.front().begin
          ? " "
          : (script.find("\r\n") == std::string::npos ? " \\\n" : " \\\r\n") +
                script.substr(line, script.find_first_not_of(" \t", line) - line);
  return script.insert(spans.back().end, gap + join_for_shell(written));
}

std::string set_variable(std::string script, const std::string& name, const std::string& value) {
  const std::size_t program = find_launches(script, "the launch line").front().spans.front().begin;
  return script.insert(program, name + '=' + join_for_shell({value}) + ' ');
}

std::string launch_text(const std::string& script, const std::string& file) {
  const std::vector<ShellCommand::Span> spans = find_launches(script, file).front().spans;
  const std::size_t line = script.rfind('\n', spans.front().begin) + 1;
  return script.substr(line, spans.back().end - line) + '\n';
}

// An edit moves a few lines at most, so the next pair of equal lines is looked for only nearby.
std::string unified_diff(const std::string& path, std::string_view before, std::string_view after) {
  const auto old = lines_of(before);
  const auto now = lines_of(after);
  std::string diff = fmt::format("--- {0}\n+++ {0}\n", path);
  const auto list = [&](char sign, const auto& lines, std::size_t from, std::size_t count) {
    for (std::size_t i = from; i < from + count; ++i)
      diff += fmt::format("{}{}{}", sign, lines[i],
                          lines[i].ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
  };
  const auto meet_again = [&](std::size_t i, std::size_t j) {
    constexpr std::size_t kFurthest = 256;
    for (std::size_t distance = 0; distance < kFurthest; ++distance) {
      for (std::size_t gone = 0; gone <= distance; ++gone) {
        const std::size_t come = distance - gone;
        if (i + gone < old.size() && j + come < now.size() && old[i + gone] == now[j + come])
          return std::pair(gone, come);
      }
    }
    return std::pair(old.size() - i, now.size() - j);
  };
  for (std::size_t i = 0, j = 0; i < old.size() || j < now.size();) {
    const auto [gone, come] = meet_again(i, j);
    if (gone + come > 0)
      diff += fmt::format("@@ -{},{} +{},{} @@\n", i + (gone > 0 ? 1 : 0), gone,
                          j + (come > 0 ? 1 : 0), come);
    list('-', old, i, gone);
    list('+', now, j, come);
    i += gone + 1;
    j += come + 1;
  }
  return diff;
}

}  // namespace dryfit
