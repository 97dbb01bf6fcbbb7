#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "shell/parser.h"

namespace dryfit::shell {
namespace {

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

}  // namespace

Word Parser::word() {
  Word made;
  for (;;) {
    read_parts(made, " \t\r\n;&|<>()", Quoting::None);
    const std::size_t start = at_;
    if (const std::size_t length = placeholder_length(); length > 0) {
      made.parts.push_back({.kind = Part::Kind::Opaque, .quoted = true, .text = take_text(length)});
    } else if (take("<(") || take(">(")) {
      const Level level(*this);
      Part part = {.kind = Part::Kind::Opaque, .quoted = true, .body = {list()}};
      expect(")", "(", start);
      part.text = slice(script_, start, at_ - start);
      made.parts.push_back(std::move(part));
    } else if (peek() == '(') {  // an extended pattern, or brackets in a title
      const std::size_t close = rest().substr(0, 256).find_first_of(")\n");
      const bool closed = close != std::string_view::npos && rest()[close] == ')';
      add_literal(made, take_text(closed ? close + 1 : 1), false);
    } else {
      return made;
    }
  }
}

// "<your-model>", as manuals write it.
std::size_t Parser::placeholder_length() const {
  if (peek() != '<') return 0;
  const std::string_view inner = rest().substr(1, 256);
  const std::size_t close = inner.find_first_of("<>\n;&|$");
  if (close == std::string_view::npos || inner[close] != '>' || close == 0 ||
      std::isalpha(static_cast<unsigned char>(inner[0])) == 0 || inner[close - 1] == ' ' ||
      (close > 1 && inner[close - 2] == ' ' && is_digit(inner[close - 1])))
    return 0;
  return close + 2;
}

void Parser::read_parts(Word& word, std::string_view stops, Quoting quoting) {
  const Level level(*this);
  const bool quoted = quoting != Quoting::None;
  while (!at_end() && !is_one_of(peek(), stops)) {
    if (peek() == '\\') {
      backslash(word, quoting);
    } else if (peek() == '\'' && !quoted) {
      single_quotes(word);
    } else if (!quoted && rest().starts_with("$'")) {
      word.parts.push_back(c_string());
    } else if (!quoted && rest().starts_with("$\"")) {
      ++at_;
    } else if (peek() == '"' && quoting != Quoting::Document) {
      double_quotes(word);
    } else if (std::optional<Part> part = expansion(quoted)) {
      word.parts.push_back(std::move(*part));
    } else {
      add_literal(word, take_text(1), quoted);
    }
  }
}

void Parser::add_literal(Word& word, const Text& text, bool quoted) {
  if (word.parts.empty() || word.parts.back().kind != Part::Kind::Literal ||
      word.parts.back().quoted != quoted)
    word.parts.push_back({.quoted = quoted});
  append(word.parts.back().text, text);
}

void Parser::backslash(Word& word, Quoting quoting) {
  if (take_continuation()) return;
  const char next = view_[at_ + 1];
  if (quoting == Quoting::None || is_one_of(next, quoting == Quoting::Double ? "$`\\\"" : "$`\\"))
    ++at_;
  add_literal(word, take_text(1), true);
}

void Parser::single_quotes(Word& word) {
  const std::size_t close = view_.find('\'', at_ + 1);
  // An apostrophe in a title or a remark, whose partner is not on its line.
  const auto is_letter = [&](std::size_t i) {
    return i < view_.size() && std::isalpha(static_cast<unsigned char>(view_[i])) != 0;
  };
  const std::string_view quoted = rest().substr(0, close - at_);
  if (is_letter(at_ - 1) && (is_letter(at_ + 1) || view_[at_ - 1] == 's') &&
      (close == std::string::npos || quoted.find('\n') != std::string_view::npos))
    return add_literal(word, take_text(1), false);
  if (close == std::string::npos) never_closed("'", at_);
  add_literal(word, slice(script_, at_ + 1, close - at_ - 1), true);
  at_ = close + 1;
}

void Parser::double_quotes(Word& word) {
  const std::size_t opened = at_++;
  if (peek() == '"') add_literal(word, {}, true);
  read_parts(word, "\"", Quoting::Double);
  if (!take("\"")) never_closed("\"", opened);
}

// $'a\tb'
Part Parser::c_string() {
  const std::size_t opened = at_;
  Part part = {.quoted = true};
  for (at_ += 2; !take("'"); ++at_) {
    const bool escaped = take("\\");
    if (at_end()) never_closed("$'", opened);
    Letter letter = script_[at_];
    if (escaped && is_one_of(letter.c, "nt")) {
      letter.c = letter.c == 'n' ? '\n' : '\t';
    } else if (escaped && !is_one_of(letter.c, "\\'\"")) {
      part.kind = Part::Kind::Opaque;
    }
    part.text.push_back(letter);
  }
  return part;
}

std::optional<Part> Parser::expansion(bool quoted) {
  if (peek() != '$' && peek() != '`') return std::nullopt;
  const std::size_t opened = at_;
  Part part = {.kind = Part::Kind::Parameter, .quoted = quoted};
  const bool is_old_sum = rest().starts_with("$[");
  const std::size_t close = rest().starts_with("$((") ? end_of_arithmetic(at_ + 3)
                            : is_old_sum              ? view_.find(']', at_)
                                                      : std::string::npos;
  if (close != std::string::npos) {
    at_ += is_old_sum ? 2 : 3;
    part.kind = Part::Kind::Arithmetic;
    part.operands.push_back(expanded_text(take_text(close - at_)));
    at_ += is_old_sum ? 1 : 2;
  } else if (is_old_sum) {
    never_closed("$[", opened);
  } else if (take("$(")) {
    part.kind = Part::Kind::Command;
    part.body.push_back(list());
    expect(")", "$(", opened);
  } else if (peek() == '`') {
    part.kind = Part::Kind::Command;
    part.body.push_back(backticks());
  } else if (take("${")) {
    braced_parameter(part);
    if (!take("}")) never_closed("${", opened);
  } else if (++at_; is_digit(peek()) || is_one_of(peek(), "@*#?$!-")) {
    part.name = view_[at_++];
  } else {
    while (is_name_character(peek())) part.name += view_[at_++];
    if (part.name.empty()) {
      at_ = opened;
      return std::nullopt;
    }
  }
  part.text = slice(script_, opened, at_ - opened);
  return part;
}

void Parser::braced_parameter(Part& part) {
  if (is_one_of(peek(), "#!") && !rest().substr(1).starts_with('}')) part.prefix = view_[at_++];
  while (is_name_character(peek())) part.name += view_[at_++];
  if (part.name.empty() && is_one_of(peek(), "@*#?$!-")) part.name = view_[at_++];
  if (take("[")) {
    read_parts(part.index.emplace_back(), "]", Quoting::Double);
    take("]");
  }
  for (const char* operation : {":-", ":=", ":?", ":+", "-", "=",  "?", "+",  "##", "#", "%%",
                                "%",  "//", "/#", "/%", "/", "^^", "^", ",,", ",",  ":"}) {
    if (part.operation.empty() && take(operation)) part.operation = operation;
  }
  if (part.name.empty() || (part.operation.empty() && peek() != '}'))
    part.kind = Part::Kind::Opaque;
  // A pattern is a pattern even inside double quotes.
  const bool is_value = part.operation.find_first_of("-=?+") != std::string::npos;
  const Quoting quoting = is_value && part.quoted ? Quoting::Double : Quoting::None;
  const std::string_view stops = part.operation.starts_with('/') ? "/}"
                                 : part.operation == ":"         ? ":}"
                                                                 : "}";
  read_parts(part.operands.emplace_back(), stops, quoting);
  if (at_end() || peek() == '}') return;
  ++at_;
  read_parts(part.operands.emplace_back(), "}", quoting);
}

Node Parser::backticks() {
  const std::size_t opened = at_++;
  Text inner;
  while (!take("`")) {
    if (at_end()) never_closed("`", opened);
    if (peek() == '\\' && at_ + 1 < view_.size() && is_one_of(view_[at_ + 1], "$`\\")) ++at_;
    inner.push_back(script_[at_++]);
  }
  return Parser(inner, file_, depth_).whole_script();
}

Word Parser::expanded_text(const Text& text) const {
  Word made;
  Parser(text, file_, depth_).read_parts(made, "", Quoting::Document);
  return made;
}

std::size_t Parser::end_of_arithmetic(std::size_t from) const {
  int open = 0;
  for (std::size_t i = from; i < view_.size(); ++i) {
    open += (view_[i] == '(' ? 1 : 0) - (view_[i] == ')' ? 1 : 0);
    if (open < 0) return view_.compare(i, 2, "))") == 0 ? i : std::string::npos;
  }
  return std::string::npos;
}

}  // namespace dryfit::shell
