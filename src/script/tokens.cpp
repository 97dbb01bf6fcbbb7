#include "script/tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/text.h"

namespace dryfit::script {
namespace {

bool is_identifier_character(char c) { return is_name_character(c) || (c & 0x80) != 0; }
bool has_letter(std::string_view prefix, char letter) { return prefix.find(letter) != prefix.npos; }
bool has_fields(std::string_view prefix) { return prefix.find_first_of("ft") != prefix.npos; }

class Tokenizer {
 public:
  Tokenizer(const Source& source, Span span, bool in_brackets)
      : source_(source),
        text_(std::string_view(source.text).substr(0, span.end)),
        at_(span.begin),
        in_brackets_(in_brackets) {}

  std::vector<Token> run() {
    if (!in_brackets_) read_indentation();
    while (at_ < text_.size()) read_token();
    if (!open_.empty()) source_.fail(open_.back(), "this bracket is never closed");
    if (!in_brackets_) end_line();
    for (; indents_.size() > 1; indents_.pop_back()) add(Token::Kind::Dedent, at_);
    add(Token::Kind::End, at_);
    return std::move(tokens_);
  }

 private:
  char peek(std::size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }
  bool sees(std::string_view word) const { return text_.substr(at_).starts_with(word); }
  void skip(std::size_t count) { at_ = std::min(at_ + count, text_.size()); }
  void skip_comment() { at_ = std::min(text_.find('\n', at_), text_.size()); }

  Token& add(Token::Kind kind, std::size_t begin) {
    return tokens_.emplace_back(Token{kind, {begin, at_}, text_.substr(begin, at_ - begin)});
  }

  void end_line() {
    if (!tokens_.empty() && tokens_.back().kind < Token::Kind::Newline)
      add(Token::Kind::Newline, at_);
  }

  void read_indentation() {
    constexpr std::size_t kTab = 8;
    std::size_t column = 0;
    for (; peek() == ' ' || peek() == '\t' || peek() == '\f'; ++at_)
      column = peek() == ' ' ? column + 1 : peek() == '\t' ? (column / kTab + 1) * kTab : 0;
    if (at_ == text_.size() || peek() == '#' || peek() == '\n' || peek() == '\r') return;
    if (column > indents_.back()) {
      if (std::ssize(indents_) > kDeepestNesting) source_.fail(at_, "blocks are nested too deeply");
      indents_.push_back(column);
      add(Token::Kind::Indent, at_);
    }
    for (; column < indents_.back(); indents_.pop_back()) add(Token::Kind::Dedent, at_);
    if (column != indents_.back()) source_.fail(at_, "the indentation matches no outer block");
  }

  void read_token() {
    const std::size_t begin = at_;
    const char c = peek();
    if (c == ' ' || c == '\t' || c == '\f' || c == '\r') return skip(1);
    if (c == '#') return skip_comment();
    if (sees("\\\n") || sees("\\\r\n")) return skip(peek(1) == '\r' ? 3 : 2);
    if (c == '\n') {
      if (in_brackets_ || !open_.empty()) return skip(1);
      end_line();
      skip(1);
      return read_indentation();
    }
    if (is_digit(c) || (c == '.' && is_digit(peek(1)))) return read_number();
    std::string prefix = read_word();
    if (starts_string(prefix)) {
      std::vector<StringPiece> pieces = read_string(prefix, 0);
      Token& token = add(Token::Kind::String, begin);
      token.prefix = std::move(prefix);
      token.pieces = std::move(pieces);
    } else if (at_ > begin) {
      add(Token::Kind::Name, begin);
    } else {
      read_operator();
    }
  }

  std::string read_word() {
    const std::size_t begin = at_;
    // A web page's curly quotes and dashes, which no name has.
    for (; is_identifier_character(peek()); ++at_) {
      if (sees("\xE2\x80")) source_.fail(at_, "there is a typographic quote, dash or space");
    }
    return to_lower(text_.substr(begin, at_ - begin));
  }

  bool starts_string(std::string_view prefix) const {
    return (peek() == '"' || peek() == '\'') &&
           (prefix.empty() || is_among(prefix, "r u b f t br rb fr rf tr rt"));
  }

  void read_number() {
    const std::size_t begin = at_;
    const auto skip_all = [&](std::string_view digits) {
      at_ = std::min(text_.find_first_not_of(digits, at_), text_.size());
    };
    constexpr std::string_view kDigits = "0123456789_";
    if (peek() == '0' && has_letter("xXoObB", peek(1))) {
      const bool is_hexadecimal = has_letter("xX", peek(1));
      skip(2);
      skip_all(is_hexadecimal ? "0123456789_abcdefABCDEF" : kDigits);
    } else {
      skip_all(kDigits);
      if (peek() == '.') skip(1);
      skip_all(kDigits);
      const std::size_t sign = peek(1) == '+' || peek(1) == '-' ? 1 : 0;
      if (has_letter("eE", peek()) && is_digit(peek(1 + sign))) skip(1 + sign);
      skip_all(kDigits);
      if (has_letter("jJ", peek())) skip(1);
    }
    add(Token::Kind::Number, begin);
  }

  void read_operator() {
    static const std::vector<std::string> kLong =
        split("**= //= >>= <<= ... != %= &= ** *= += -= -> // /= := << <= == >= >> @= ^= |=", " ");
    const std::size_t begin = at_;
    const char c = peek();
    if (!has_letter("()[]{},:;.@=+-*/%&|^~<>", c) && !sees("!=")) {
      source_.fail(at_, fmt::format("'{}' has no meaning here", printable(std::string(1, c))));
    }
    if (has_letter("([{", c)) {
      if (std::ssize(open_) >= kDeepestNesting) source_.fail(at_, "brackets are nested too deeply");
      open_.push_back(at_);
    } else if (const std::size_t kind = std::string_view(")]}").find(c); kind != text_.npos) {
      if (open_.empty() || text_[open_.back()] != "([{"[kind])
        source_.fail(at_, fmt::format("'{}' closes no bracket of its kind", c));
      open_.pop_back();
    }
    const auto found = has_letter("()[]{},", c)
                           ? kLong.end()
                           : std::ranges::find_if(kLong, [&](const auto& op) { return sees(op); });
    skip(found == kLong.end() ? 1 : found->size());
    add(Token::Kind::Operator, begin);
  }

  std::vector<StringPiece> read_string(std::string_view prefix, int depth) {
    const std::size_t start = at_;
    const std::string quote(sees(std::string(3, peek())) ? 3 : 1, peek());
    const bool formats = has_fields(prefix);
    skip(quote.size());
    std::vector<StringPiece> pieces = {{{at_, at_}}};
    while (peek() != quote[0] || !sees(quote)) {
      if (at_ == text_.size() || (peek() == '\n' && quote.size() == 1))
        source_.fail(start, "this string is never closed");
      if (peek() == '\\') {
        skip_escape(prefix);
      } else if (formats && (sees("{{") || sees("}}"))) {
        skip(2);
      } else if (formats && peek() == '{') {
        pieces.push_back(read_field(depth + 1));
        pieces.push_back({{at_, at_}});
      } else if (formats && peek() == '}') {
        source_.fail(at_, "an f-string has a single '}'");
      } else {
        skip(1);
      }
      pieces.back().span.end = at_;
    }
    skip(quote.size());
    return pieces;
  }

  void skip_escape(std::string_view prefix) {
    if (has_fields(prefix) && !has_letter(prefix, 'r') && sees("\\N{")) {
      at_ = std::min(text_.find('}', at_), text_.size());
      return skip(1);
    }
    skip(has_fields(prefix) && has_letter("{}", peek(1)) ? 1 : sees("\\\r\n") ? 3 : 2);
  }

  StringPiece read_field(int depth) {
    const std::size_t start = at_;
    if (depth > kDeepestNesting) source_.fail(start, "f-strings are nested too deeply");
    skip(1);
    skip_expression(depth);
    StringPiece field = {{start + 1, at_}, true, peek() == '}'};
    while (at_ < text_.size() && peek() != '}')
      peek() == '{' ? field.spec.push_back(read_field(depth + 1)) : skip(1);
    if (peek() != '}') source_.fail(start, "this field of an f-string is never closed");
    skip(1);
    return field;
  }

  void skip_expression(int depth) {
    for (int open = 0; at_ < text_.size();) {
      const std::size_t begin = at_;
      if (const std::string prefix = read_word(); starts_string(prefix)) read_string(prefix, depth);
      if (at_ > begin) continue;
      if (peek(1) == '=' && has_letter("=!<>", peek())) {
        skip(2);
      } else if (open == 0 && has_letter("}!:=", peek())) {
        return;
      } else if (peek() == '#') {
        skip_comment();
      } else {
        open += has_letter("([{", peek()) ? 1 : has_letter(")]}", peek()) ? -1 : 0;
        skip(1);
      }
    }
  }

  const Source& source_;
  std::string_view text_;
  std::size_t at_;
  bool in_brackets_;
  std::vector<Token> tokens_;
  std::vector<std::size_t> indents_ = {0};
  std::vector<std::size_t> open_;
};

void append_utf8(std::string& text, unsigned code) {
  const int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr unsigned kLead[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[following] | code >> (6 * following));
  for (int i = following - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

// `rest` follows a backslash. Returns how much of it was read; \N{...} is left as it is written.
std::size_t append_escape(std::string& text, std::string_view rest, bool is_bytes) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char c = rest.front();
  if (c == '\n' || rest.starts_with("\r\n")) return c == '\n' ? 1 : 2;
  if (has_letter(kLetters, c)) {
    text += kMeanings[kLetters.find(c)];
    return 1;
  }
  const bool is_octal = c >= '0' && c <= '7';
  const std::size_t width = c == 'x' ? 2 : is_bytes ? 0 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
  const std::string_view digits = is_octal ? rest.substr(0, 3) : rest.substr(1, width);
  unsigned code = 0;
  const auto read =
      std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16);
  if (read.ec != std::errc()) {
    text += '\\';
    return 0;
  }
  append_utf8(text, code);
  return read.ptr - rest.data();
}

}  // namespace

std::vector<Token> tokenize(const Source& source) {
  return Tokenizer(source, {0, source.text.size()}, false).run();
}

std::vector<Token> tokenize_field(const Source& source, Span span) {
  return Tokenizer(source, span, true).run();
}

std::string text_of_piece(std::string_view written, std::string_view prefix) {
  const bool is_raw = has_letter(prefix, 'r');
  const bool formats = has_fields(prefix);
  std::string text;
  for (std::size_t i = 0; i < written.size(); ++i) {
    const char c = written[i];
    if (c == '\\' && !is_raw && i + 1 < written.size()) {
      i += append_escape(text, written.substr(i + 1), has_letter(prefix, 'b'));
    } else if (c != '\r') {
      text += c;
      if (formats && (c == '{' || c == '}')) ++i;
    }
  }
  return text;
}

}  // namespace dryfit::script
