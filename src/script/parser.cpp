#include "script/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/text.h"

namespace dryfit::script {
namespace {

// Whatever walks a tree recurses this deep. A long chain of `+` or of `elif` counts too.
constexpr int kTallestTree = 400;

bool is_keyword(std::string_view word) {
  static const std::set<std::string_view> kKeywords = {
      "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
      "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
      "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
      "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};
  return kKeywords.contains(word);
}

}  // namespace

Parser::Nested::Nested(Parser& parser) : parser_(parser) {
  if (++parser.depth_ > kTallestTree) parser.source_.fail(parser.here(), "it is nested too deeply");
}

const Token& Parser::peek(std::size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& Parser::next() {
  const Token& token = peek();
  if (token.kind < Token::Kind::Newline) end_ = token.span.end;
  ++at_;
  return token;
}

bool Parser::sees(std::string_view word, std::size_t ahead) const {
  return peek(ahead).text == word;
}

bool Parser::sees_name(std::size_t ahead) const {
  return peek(ahead).kind == Token::Kind::Name && !is_keyword(peek(ahead).text);
}

bool Parser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void Parser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

std::string Parser::name() {
  if (!sees_name()) unexpected("a name");
  return std::string(next().text);
}

void Parser::unexpected(std::string_view wanted) const {
  // A string may be a secret.
  const std::string found = sees(Token::Kind::String)   ? "a string"
                            : sees(Token::Kind::Indent) ? "an indented line"
                            : peek().text.empty()       ? "the line's end"
                                                        : "'" + printable(peek().text) + "'";
  source_.fail(here(), fmt::format("{} stands where {} should", found, wanted));
}

Node Parser::node_of(Kind kind, std::size_t begin, std::string text, Nodes children) const {
  int height = 0;
  for (const Node& child : children) height = std::max(height, child.height);
  if (height >= kTallestTree) source_.fail(begin, "it is nested too deeply");
  return {kind, {std::min(begin, end_), end_}, std::move(text), std::move(children), height + 1};
}

Parser::Nodes Parser::items_until(std::string_view closer, Rule rule, Nodes items) {
  while (!sees(closer)) {
    items.push_back((this->*rule)());
    if (!accept(",")) break;
  }
  expect(closer);
  return items;
}

Node Parser::file() {
  Nodes statements;
  while (!sees(Token::Kind::End)) statement(statements);
  return group(std::move(statements));
}

Node parse(const Source& source) { return Parser(source, tokenize(source)).file(); }

}  // namespace dryfit::script
