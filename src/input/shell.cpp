#include "input/shell.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::size_t kMostExpanded = 4 << 20;  // characters, in all
constexpr std::size_t kMostVariables = 1000;

bool is_assignment(std::string_view word) {
  const std::size_t equals = word.find('=');
  return equals != std::string_view::npos && equals > 0 &&
         std::ranges::all_of(word.substr(0, equals), is_name_character);
}

// Turns the assignments before the program into variables.
void take_assignments(ShellCommand& command) {
  std::size_t taken = 0;
  for (; taken < command.words.size(); ++taken) {
    std::string& word = command.words[taken];
    // A notebook's "!" and a prompt's "$" come along when a line is pasted.
    if (word.starts_with('!')) {
      word.erase(0, 1);
      ++command.spans[taken].begin;
    }
    if (is_assignment(word)) {
      command.variables[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    } else if (!word.empty() && word != "export" && word != "env" && word != "%env" &&
               word != "$") {
      break;
    }
  }
  const auto count = static_cast<std::ptrdiff_t>(taken);
  command.words.erase(command.words.begin(), command.words.begin() + count);
  command.spans.erase(command.spans.begin(), command.spans.begin() + count);
}

class Splitter {
 public:
  Splitter(std::string_view text, const std::string& file)
      : rest_(text), length_(text.size()), file_(file) {}

  std::vector<ShellCommand> split() {
    while (!rest_.empty()) {
      if (!word_) span_.begin = length_ - rest_.size();
      step();
      span_.end = length_ - rest_.size();
    }
    end_command();
    return std::move(commands_);
  }

 private:
  char next() {
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void append(std::string_view text) {
    if ((size_ += text.size()) > kMostExpanded)
      throw Error("{} is too large once its variables are expanded. Give the launch line alone.",
                  printable(file_));
    word_ = std::move(word_).value_or("").append(text);
  }

  void step() {
    if (!word_ && (rest_.starts_with('#') || rest_.starts_with("```")))
      return void(take(rest_.find('\n')));
    const char c = next();
    if (c == ' ' || c == '\t' || c == '\r') return end_word();
    if (c == '\n' || c == ';' || c == '|' || c == '&') return end_command();
    if (c == '>' || c == '<') return redirect();
    if (c == '\\') return escape();
    if (c == '\'' || c == '"') return quote(c);
    if (c == '$') return expand(/*splits=*/true);
    append({&c, 1});
  }

  // Spaces after the backslash would break the line in a shell, but it was meant to go on.
  void escape() {
    const std::size_t end = rest_.find_first_not_of(" \t\r");
    if (end == std::string_view::npos || rest_[end] == '\n')
      return void(take(end == std::string_view::npos ? end : end + 1));
    append(take(1));
  }

  void redirect() {
    if (word_ == "1" || word_ == "2") word_.reset();
    end_word();
    take(rest_.find_first_not_of("<>&"));
    skips_word_ = true;
  }

  void quote(char mark) {
    // An apostrophe in a title or a remark, whose partner is not on its line.
    if (mark == '\'' && word_ && !word_->empty() &&
        std::isalpha(static_cast<unsigned char>(word_->back())) != 0 &&
        rest_.find(mark) >= rest_.find('\n'))
      return append("'");
    append("");
    while (!rest_.starts_with(mark)) {
      if (rest_.empty())
        throw Error("{} has a {} that is never closed. Close it.", printable(file_), mark);
      const char c = next();
      if (mark == '"' && c == '$') {
        expand(/*splits=*/false);
      } else if (mark == '"' && c == '\\' && rest_.find_first_of("\"$\\\r\n") == 0) {
        escape();
      } else {
        append({&c, 1});
      }
    }
    next();
  }

  void expand(bool splits) {
    if (rest_.starts_with('(')) return append("$" + std::string(take_bracketed()));
    const bool braced = rest_.starts_with('{');
    const std::string_view written =
        braced ? take_bracketed()
               : take(std::ranges::find_if_not(rest_, is_name_character) - rest_.begin());
    const std::string_view inner = braced ? written.substr(1, written.size() - 2) : written;
    const std::size_t colon = inner.find(":-");
    const auto found = variables_.find(std::string(inner.substr(0, colon)));
    if (found == variables_.end() && colon == std::string_view::npos)
      return append("$" + std::string(written));
    const std::string value =
        found != variables_.end() ? found->second : std::string(inner.substr(colon + 2));
    if (!splits || (word_ && is_assignment(*word_))) return append(value);
    span_.end = length_ - rest_.size();
    for (const char c : value)
      std::isspace(static_cast<unsigned char>(c)) != 0 ? end_word() : append({&c, 1});
  }

  std::string_view take_bracketed() {
    int depth = 0;
    const auto* end = std::ranges::find_if(rest_, [&](char c) {
      return (depth += (c == '(' || c == '{') - (c == ')' || c == '}')) == 0;
    });
    if (end == rest_.end())
      throw Error("{} has a ${} that is never closed. Close it.", printable(file_), rest_.front());
    return take(end - rest_.begin() + 1);
  }

  void end_word() {
    if (word_ && !std::exchange(skips_word_, false)) {
      open_.words.push_back(*word_);
      open_.spans.push_back(span_);
    }
    word_.reset();
  }

  void end_command() {
    end_word();
    if (open_.words.empty()) return;
    ShellCommand command = std::exchange(open_, {});
    command.variables = variables_;
    take_assignments(command);
    for (const auto& [name, value] : command.variables) size_ += name.size() + value.size();
    append("");
    word_.reset();
    if (command.variables.size() > kMostVariables)
      throw Error("{} sets over {} variables. Give the launch line alone.", printable(file_),
                  kMostVariables);
    if (command.words.empty()) {
      variables_ = std::move(command.variables);
    } else {
      commands_.push_back(std::move(command));
    }
  }

  std::string_view rest_;
  std::size_t length_;
  const std::string& file_;
  std::optional<std::string> word_;
  ShellCommand::Span span_;
  ShellCommand open_;
  bool skips_word_ = false;  // the target of a redirection
  std::size_t size_ = 0;
  ShellVariables variables_;
  std::vector<ShellCommand> commands_;
};

}  // namespace

std::vector<ShellCommand> split_script(std::string_view text, const std::string& file) {
  return Splitter(text, file).split();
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
