// The `match` statement.

#include "script/parser.h"

namespace dryfit::script {

// `match` is a name too, but no other line that starts with a name ends with a colon.
bool Parser::sees_match() const {
  if (!sees("match")) return false;
  std::size_t ahead = 1;
  while (peek(ahead).kind < Token::Kind::Newline) ++ahead;
  return ahead > 2 && sees(":", ahead - 1);
}

Node Parser::match_statement() {
  const std::size_t begin = next().span.begin;
  Nodes parts;
  parts.push_back(tuple_of(&Parser::named_expression));
  expect(":");
  next();
  if (!sees(Token::Kind::Indent)) unexpected("an indented block");
  next();
  while (!sees(Token::Kind::Dedent)) {
    const std::size_t start = here();
    expect("case");
    Node patterns = tuple_of(&Parser::pattern);
    if (patterns.is(Kind::Tuple)) patterns.kind = Kind::MatchSequence;
    Node guard = after("if", &Parser::named_expression);
    parts.push_back(
        make(Kind::MatchCase, start, "", std::move(patterns), std::move(guard), block()));
  }
  next();
  return node_of(Kind::Match, begin, "", std::move(parts));
}

Node Parser::pattern() {
  const std::size_t begin = here();
  if (accept("*")) return make(Kind::MatchStar, begin, name());
  Nodes options;
  do {
    options.push_back(closed_pattern());
  } while (accept("|"));
  Node any = options.size() == 1 ? std::move(options[0])
                                 : node_of(Kind::MatchOr, begin, "", std::move(options));
  if (!accept("as")) return any;
  return make(Kind::MatchAs, begin, name(), std::move(any));
}

Node Parser::closed_pattern() {
  constexpr int kSum = 5;
  const std::size_t begin = here();
  if (accept("["))
    return node_of(Kind::MatchSequence, begin, "", items_until("]", &Parser::pattern));
  if (sees("{")) return mapping_pattern();
  if (accept("(")) {
    Nodes items = items_until(")", &Parser::pattern);
    if (items.size() == 1 && tokens_[at_ - 2].text != ",") return std::move(items[0]);
    return node_of(Kind::MatchSequence, begin, "", std::move(items));
  }
  if (!sees_name()) return make(Kind::MatchValue, begin, "", binary(kSum));
  Node value = atom();
  while (accept(".")) value = make(Kind::Attribute, begin, name(), std::move(value));
  if (accept("(")) {
    Nodes parts;
    parts.push_back(std::move(value));
    return node_of(Kind::MatchClass, begin, "",
                   items_until(")", &Parser::pattern_argument, std::move(parts)));
  }
  if (value.is(Kind::Name)) return make(Kind::MatchAs, begin, value.text, Node());
  return make(Kind::MatchValue, begin, "", std::move(value));
}

Node Parser::pattern_argument() {
  if (!sees("=", 1)) return pattern();
  const std::size_t begin = here();
  std::string keyword = name();
  next();
  return make(Kind::Keyword, begin, std::move(keyword), pattern());
}

Node Parser::mapping_pattern() {
  const std::size_t begin = next().span.begin;
  Nodes parts;
  std::string rest;
  while (!sees("}")) {
    if (accept("**")) {
      rest = name();
    } else {
      parts.push_back(binary(1));
      expect(":");
      parts.push_back(pattern());
    }
    if (!accept(",")) break;
  }
  expect("}");
  return node_of(Kind::MatchMapping, begin, std::move(rest), std::move(parts));
}

}  // namespace dryfit::script
