// Writes a flag or a variable into a launch script. A flag may stand in an array, in a variable or
// in the string of `bash -c`, and each needs other quotes. So likely edits are tried in turn, and
// the script is read again after each: one is kept if it gives the value and changes nothing else.

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "fit/text_edits.h"
#include "sources/launch_line.h"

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

struct Splice {
  std::size_t begin;
  std::size_t end;
  std::string text;
};
using Splices = std::vector<Splice>;

std::string replacing(std::string_view text, std::string_view signs, std::string_view before,
                      std::string_view after = "") {
  std::string result;
  for (const char c : text)
    result += signs.find(c) == std::string_view::npos ? std::string(1, c)
                                                      : fmt::format("{}{}{}", before, c, after);
  return result;
}

// The ways to write `words`: on a line, inside either kind of quotes, and in a variable that is
// split.
Names spellings_of(const Names& words, ShellDialect dialect) {
  const std::string quoted = join_for_shell(words);
  const std::string bare = fmt::format("{}", fmt::join(words, " "));
  if (dialect != ShellDialect::Bash) {
    Names each;
    for (const std::string& word : words) {
      each.push_back(join_for_shell({word}) == word && word.find(',') == std::string::npos ? word
                     : dialect == ShellDialect::Cmd ? '"' + replacing(word, "\"", "\\") + '"'
                                                    : '\'' + replacing(word, "'", "'") + '\'');
    }
    return {fmt::format("{}", fmt::join(each, " "))};
  }
  if (quoted == bare) return {bare};
  return {quoted, replacing(quoted, "\"$`\\", "\\"), replacing(quoted, "'", "'\\", "'"),
          replacing(bare, "\"$`\\", "\\"), bare};
}

std::size_t start_of_line(std::string_view script, std::size_t at) {
  return at == 0 ? 0 : script.rfind('\n', at - 1) + 1;
}

std::string line_end_of(std::string_view script) {
  return script.find("\r\n") == std::string_view::npos ? "\n" : "\r\n";
}

class LaunchEdit {
 public:
  virtual ~LaunchEdit() = default;

  // Launches that no edit reaches, such as those of another file, stay as they are.
  std::string apply(std::string script, const std::string& file) {
    std::vector<ShellCommand> launches = read_launches(script, file).commands;
    const std::set<Names> others = all_else(launches);
    dialect_ = dialect_of(script, file);
    const auto is_left = [&](const ShellCommand& launch) { return !is_done(launch); };
    const auto takes = [&](const Splice& splice) {
      std::string edited =
          std::string(script).replace(splice.begin, splice.end - splice.begin, splice.text);
      try {
        std::vector<ShellCommand> now = read_launches(edited, file).commands;
        if (all_else(now) != others ||
            std::ranges::count_if(now, is_left) >= std::ranges::count_if(launches, is_left))
          return false;
        launches = std::move(now);
      } catch (const Error&) {
        return false;
      }
      script = std::move(edited);
      return true;
    };
    for (;;) {
      const auto next = std::ranges::find_if(launches, is_left);
      if (next == launches.end() || std::ranges::none_of(splices_for(*next, script), takes))
        return script;
    }
  }

 protected:
  virtual bool is_done(const ShellCommand& launch) const = 0;
  // Takes out what the edit is about.
  virtual void strip(ShellCommand& launch) const = 0;
  virtual Splices splices_for(const ShellCommand& launch, const std::string& script) const = 0;

  ShellDialect dialect_ = ShellDialect::Bash;

 private:
  std::set<Names> all_else(std::vector<ShellCommand> launches) const {
    std::set<Names> all;
    for (ShellCommand& launch : launches) {
      strip(launch);
      Names rest;
      for (const auto& [name, value] : launch.variables) rest.push_back(name + '=' + value.text);
      for (const ShellWord& word : launch.words) rest.push_back(word.text);
      all.insert(std::move(rest));
    }
    return all;
  }
};

class ArgumentEdit : public LaunchEdit {
 public:
  ArgumentEdit(std::string key, const Json& value)
      : key_(std::move(key)), values_(as_words(value)), is_list_(value.is_array()) {}

 private:
  // Words of a launch: the flag and its values.
  struct Flag {
    std::size_t first;
    std::size_t last;
  };

  // The last one, which overrides the others.
  std::optional<Flag> find_flag(const std::vector<ShellWord>& words) const {
    for (std::size_t i = words.size(); i-- > 0;) {
      const bool is_joined = words[i].text.find('=') != std::string::npos;
      const std::string subject = subject_of(words[i].text);
      if ((subject != key_ && subject != "no_" + key_) ||
          (!words[i].text.starts_with('-') && !is_joined))
        continue;
      std::size_t last = i;
      while (!is_joined && last + 1 < words.size() && !words[last + 1].text.starts_with("--") &&
             !words[last + 1].text.ends_with(".py") &&
             (last == i || (is_list_ && !words[last + 1].splits &&
                            words[last + 1].text.find('=') == std::string::npos)))
        ++last;
      return Flag{i, last};
    }
    return std::nullopt;
  }

  bool is_done(const ShellCommand& launch) const override {
    const std::optional<Flag> flag = find_flag(launch.words);
    if (!flag || subject_of(launch.words[flag->first].text) != key_) return false;
    const std::string& name = launch.words[flag->first].text;
    Names values;
    if (name.find('=') != std::string::npos) values.push_back(name.substr(name.find('=') + 1));
    for (std::size_t i = flag->first + 1; i <= flag->last; ++i)
      values.push_back(launch.words[i].text);
    return values == values_;
  }

  void strip(ShellCommand& launch) const override {
    while (const std::optional<Flag> flag = find_flag(launch.words)) {
      const auto start = launch.words.begin() + static_cast<std::ptrdiff_t>(flag->first);
      launch.words.erase(start, start + static_cast<std::ptrdiff_t>(flag->last - flag->first + 1));
    }
  }

  Splices splices_for(const ShellCommand& launch, const std::string& script) const override {
    Splices splices;
    const std::optional<Flag> flag = find_flag(launch.words);
    if (flag)
      add_replacements(launch.words[flag->first], launch.words[flag->last], script, splices);
    Names words = values_;
    words.insert(words.begin(), "--" + key_);
    const Names spellings = spellings_of(words, dialect_);
    for (const ShellSpan& site : launch.sites) {
      for (const std::string& spelling : spellings) {
        splices.push_back({site.end, site.end, gap_before_flag(site, script) + spelling});
        splices.push_back({site.end, site.end, ' ' + spelling});
        if (script[site.end - 1] == '"' || script[site.end - 1] == '\'')
          splices.push_back({site.end - 1, site.end - 1, ' ' + spelling});
      }
    }
    // The whole command may be in an array or a variable that is run as it is.
    const auto last = std::find_if(
        launch.words.rbegin(), launch.words.rend(),
        [](const ShellWord& word) { return word.text.starts_with("--") && word.at[0] >= 0; });
    for (const std::string& spelling :
         last == launch.words.rend() || dialect_ != ShellDialect::Bash ? Names{} : spellings)
      splices.push_back({static_cast<std::size_t>(last->at[0]),
                         static_cast<std::size_t>(last->at[0]), spelling + ' '});
    return splices;
  }

  // A line of its own, where the last flag has one.
  std::string gap_before_flag(const ShellSpan& site, const std::string& script) const {
    const std::size_t line = start_of_line(script, site.end);
    if (line <= site.begin) return " ";
    const char mark = dialect_ == ShellDialect::Bash  ? '\\'
                      : dialect_ == ShellDialect::Cmd ? '^'
                                                      : '`';
    return fmt::format(" {}{}{}", mark, line_end_of(script),
                       script.substr(line, script.find_first_not_of(" \t", line) - line));
  }

  void add_replacements(const ShellWord& flag, const ShellWord& last, const std::string& script,
                        Splices& splices) const {
    const std::string old_name = flag.text.substr(0, flag.text.find('='));
    const auto begin = static_cast<std::size_t>(flag.at[0]);
    if (flag.at[0] < 0 || script.compare(begin, old_name.size(), old_name) != 0) return;
    const std::size_t after = begin + old_name.size();
    const std::string name = subject_of(old_name) == key_ ? old_name : "--" + key_;
    const bool is_joined = old_name != flag.text;
    Names spellings = spellings_of(values_, dialect_);
    if (&flag == &last && !is_joined) {
      for (const char* gap : {" ", "="})
        splices.push_back({begin, after, name + gap + spellings[0]});
      return;
    }
    // Past the flag's own closing quote, and what parts the items of an array.
    const std::size_t value =
        is_joined
            ? after + 1
            : script.find_first_not_of(" \t\r\n\\`^,", script.find_first_not_of("\"'", after));
    if (value >= script.size()) return;
    const std::string gap =
        is_joined && values_.size() > 1 ? " " : script.substr(after, value - after);
    if (const char mark = script[value]; (mark == '"' || mark == '\'') && values_.size() == 1 &&
                                         values_[0].find_first_of("\"'$`\\") == std::string::npos)
      spellings.insert(spellings.begin(), mark + values_[0] + mark);
    for (const std::size_t end : ends_of_value(value, last, script)) {
      for (const std::string& spelling : spellings)
        splices.push_back({begin, end, fmt::format("{}{}{}", name, gap, spelling)});
    }
  }

  // Where the text of the old value may end: after its last letter, or at a sign further on.
  static std::vector<std::size_t> ends_of_value(std::size_t begin, const ShellWord& last,
                                                const std::string& script) {
    constexpr std::size_t kMostEnds = 12;
    std::vector<std::size_t> ends;
    const std::size_t letter = last.at.empty() || last.at.back() < 0 ? 0 : last.at.back();
    if (letter >= begin && script.find("--", begin) > letter)
      ends = {letter + 1, std::min(letter + 2, script.size())};
    for (std::size_t end = begin;
         end < script.size() && script[end] != '\n' && ends.size() < kMostEnds;) {
      end = std::min(script.find_first_of(" \t\r\n\"');,\\", end + 1), script.size());
      ends.push_back(end);
    }
    return ends;
  }

  std::string key_;
  Names values_;
  bool is_list_;
};

class VariableEdit : public LaunchEdit {
 public:
  VariableEdit(std::string name, std::string value)
      : name_(std::move(name)), value_(std::move(value)) {}

 private:
  bool is_done(const ShellCommand& launch) const override {
    const auto found = launch.variables.find(name_);
    return found != launch.variables.end() && found->second.text == value_;
  }

  void strip(ShellCommand& launch) const override { launch.variables.erase(name_); }

  Splices splices_for(const ShellCommand& launch, const std::string& script) const override {
    Splices splices;
    const auto insert = [&](std::size_t at, const std::string& text) {
      splices.push_back({at, at, text});
    };
    const std::string assignment = name_ + '=' + join_for_shell({value_}) + ' ';
    for (const ShellSpan& site : launch.sites) {
      if (dialect_ == ShellDialect::Bash) {
        insert(site.begin, assignment);
      } else {
        insert(start_of_line(script, site.begin),
               (dialect_ == ShellDialect::Cmd ? fmt::format("set \"{}={}\"", name_, value_)
                                              : fmt::format("$env:{} = '{}'", name_, value_)) +
                   line_end_of(script));
      }
    }
    // A container gets none of the script's variables.
    if (const std::vector<std::int32_t>& at = launch.words[0].at; !at.empty() && at[0] >= 0)
      insert(at[0], "env " + assignment);
    return splices;
  }

  std::string name_;
  std::string value_;
};

}  // namespace

std::string set_argument(std::string script, const std::string& key, const Json& value,
                         const std::string& file) {
  return ArgumentEdit(key, value).apply(std::move(script), file);
}

std::string set_variable(std::string script, const std::string& name, const std::string& value,
                         const std::string& file) {
  return VariableEdit(name, value).apply(std::move(script), file);
}

std::string launch_text(const std::string& script, const std::string& file) {
  const ShellReading reading = read_launches(script, file);
  std::set<std::size_t> letters;
  for (const ShellCommand& launch : reading.commands) {
    for (const ShellSpan& site : launch.sites) letters.insert(site.begin);
    const auto add = [&](const ShellWord& word) { letters.insert(word.at.begin(), word.at.end()); };
    std::ranges::for_each(launch.words, add);
    for (const auto& [name, value] : launch.variables) add(value);
  }
  // The statements that hold those letters. A here-document's lines are in none.
  std::set<ShellSpan> spans;
  for (const ShellSpan& statement : reading.statements) {
    const auto first = letters.lower_bound(statement.begin);
    if (first == letters.end() || *first >= statement.end) continue;
    spans.insert(statement);
    letters.erase(first, letters.lower_bound(statement.end));
  }
  for (const std::size_t letter : letters) {
    if (letter < script.size()) spans.insert({letter, letter + 1});
  }
  std::string text;
  std::size_t shown = 0;
  for (const ShellSpan& span : spans) {
    const std::size_t begin = std::max(start_of_line(script, span.begin), shown);
    if (span.end <= shown) continue;
    shown = std::min(script.find('\n', span.end - 1), script.size() - 1) + 1;
    text += script.substr(begin, shown - begin);
  }
  std::erase(text, '\r');
  return text.ends_with('\n') ? text : text + '\n';
}

}  // namespace dryfit
