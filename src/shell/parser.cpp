#include "shell/parser.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace dryfit::shell {

Parser::Parser(const Text& script, const std::string& file, int depth)
    : script_(script), view_(script.size(), ' '), file_(file), depth_(depth) {
  std::ranges::transform(script, view_.begin(),
                         [](Letter letter) { return letter.has(kUnknown) ? '\x01' : letter.c; });
}

Parser::Level::Level(Parser& parser) : parser_(parser) {
  constexpr int kDeepest = 100;
  if (++parser.depth_ > kDeepest)
    parser.fail(parser.at_,
                fmt::format("it is nested over {} deep. Give the launch line alone", kDeepest));
}

bool Parser::take(std::string_view token) {
  if (!rest().starts_with(token)) return false;
  at_ += token.size();
  return true;
}

Text Parser::take_text(std::size_t count) {
  Text taken = slice(script_, at_, count);
  at_ += taken.size();
  return taken;
}

// Enough of the next word to tell a keyword or a function's name.
std::string_view Parser::next_token() const {
  const std::string_view start = rest().substr(0, 256);
  return start.substr(0, start.find_first_of(" \t\r\n;&|<>()"));
}

bool Parser::take_keyword(std::string_view keyword) {
  return next_token() == keyword && take(keyword);
}

void Parser::expect(std::string_view keyword, std::string_view opener, std::size_t opened) {
  skip_lines();
  if (keyword == ")" ? !take(keyword) : !take_keyword(keyword)) never_closed(opener, opened);
}

// Spaces after the backslash would break the line in a shell, but it was meant to go on.
bool Parser::take_continuation() {
  if (peek() != '\\') return false;
  const std::size_t end = view_.find_first_not_of(" \t\r", at_ + 1);
  if (end != std::string::npos && view_[end] != '\n') return false;
  at_ = end == std::string::npos ? view_.size() : end + 1;
  // A terminal's second prompt.
  const std::size_t next = view_.find_first_not_of(' ', at_ + 1);
  if (rest().starts_with("> ") && next != std::string::npos && view_[next] == '-') ++at_;
  return true;
}

void Parser::skip_blanks() {
  while (take(" ") || take("\t") || take("\r") || take_continuation()) {
  }
  if (peek() == '#' || rest().starts_with("```"))
    at_ = std::min(view_.find('\n', at_), view_.size());
}

void Parser::skip_lines() {
  for (skip_blanks(); take("\n"); skip_blanks()) read_documents();
}

bool Parser::at_closer() const {
  static constexpr std::string_view kClosers[] = {"then", "elif", "else", "fi",
                                                  "do",   "done", "esac", "}"};
  return at_end() || peek() == ')' || rest().starts_with(";;") || rest().starts_with(";&") ||
         std::ranges::count(kClosers, next_token()) > 0;
}

std::int32_t Parser::offset(std::size_t index) const {
  return index < script_.size() ? script_[index].at : -1;
}

void Parser::fail(std::size_t where, std::string_view what) const {
  const std::string_view before = std::string_view(view_).substr(0, where);
  throw Error("{}: line {}: {}.", printable(file_), std::ranges::count(before, '\n') + 1, what);
}

void Parser::never_closed(std::string_view opener, std::size_t opened) const {
  fail(opened,
       fmt::format("the {} is never closed. Close it, or put a # before a line of prose", opener));
}

Node parse(const Text& script, const std::string& file) {
  return Parser(script, file, 0).whole_script();
}

bool declares(std::string_view command) {
  return command == "export" || command == "local" || command == "declare" ||
         command == "typeset" || command == "readonly" || command == "%env";
}

}  // namespace dryfit::shell
