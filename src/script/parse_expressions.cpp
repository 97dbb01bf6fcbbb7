#include "core/text.h"
#include "script/parser.h"

namespace dryfit::script {
namespace {

// 0 for what is no binary operator, and for "**", which binds from the right.
int precedence_of(const Token& token) {
  constexpr std::string_view kLevels[] = {"|", "^", "&", "<< >>", "+ -", "* / // % @"};
  if (token.kind != Token::Kind::Operator || token.text.find_first_of(",)]=:") == 0) return 0;
  for (int level = 0; level < std::ssize(kLevels); ++level) {
    if (is_among(token.text, kLevels[level])) return level + 1;
  }
  return 0;
}

}  // namespace

bool Parser::sees_expression() const {
  return sees_name() || sees(Token::Kind::Number) || sees(Token::Kind::String) ||
         (!peek().text.empty() &&
          is_among(peek().text, "( [ { - + ~ * ... not lambda await None True False"));
}

Node Parser::tuple_of(Rule rule) {
  const std::size_t begin = here();
  Node first = (this->*rule)();
  if (!sees(",")) return first;
  Nodes items;
  items.push_back(std::move(first));
  while (accept(",") && (sees_expression() || (rule == &Parser::slice && sees(":"))))
    items.push_back((this->*rule)());
  return node_of(Kind::Tuple, begin, "", std::move(items));
}

Node Parser::star_expressions() { return tuple_of(&Parser::star_expression); }

Node Parser::assigned_value() {
  const std::size_t begin = here();
  if (!accept("yield")) return star_expressions();
  if (accept("from")) return make(Kind::YieldFrom, begin, "", expression());
  return make(Kind::Yield, begin, "", sees_expression() ? star_expressions() : Node());
}

Node Parser::star_expression() {
  const std::size_t begin = here();
  return accept("*") ? make(Kind::Starred, begin, "", expression()) : expression();
}

Node Parser::star_target() {
  const std::size_t begin = here();
  return accept("*") ? make(Kind::Starred, begin, "", primary()) : primary();
}

Node Parser::named_expression() {
  if (!sees(":=", 1) || !sees_name()) return star_expression();
  const std::size_t begin = here();
  Node target = atom();
  next();
  return make(Kind::NamedExpr, begin, "", std::move(target), expression());
}

Node Parser::expression() {
  const Nested nested(*this);
  const std::size_t begin = here();
  if (accept("lambda")) {
    Node parameters = group(items_until(":", &Parser::lambda_parameter));
    return make(Kind::Lambda, begin, "", std::move(parameters), expression());
  }
  Node value = boolean(true);
  if (!accept("if")) return value;
  Node test = boolean(true);
  expect("else");
  return make(Kind::IfExp, begin, "", std::move(test), std::move(value), expression());
}

Node Parser::lambda_parameter() {
  const std::size_t begin = here();
  std::string text(sees("*") || sees("**") || sees("/") ? next().text : "");
  if (text.empty() || text == "**" || (text == "*" && sees_name())) text += name();
  return make(Kind::Parameter, begin, std::move(text), Node(), after("=", &Parser::expression));
}

Node Parser::boolean(bool is_or) {
  const std::size_t begin = here();
  const std::string_view word = is_or ? "or" : "and";
  Node first = is_or ? boolean(false) : inversion();
  if (!sees(word)) return first;
  Nodes values;
  values.push_back(std::move(first));
  while (accept(word)) values.push_back(is_or ? boolean(false) : inversion());
  return node_of(Kind::BoolOp, begin, std::string(word), std::move(values));
}

Node Parser::inversion() {
  const std::size_t begin = here();
  if (!accept("not")) return comparison();
  const Nested nested(*this);
  return make(Kind::UnaryOp, begin, "not", inversion());
}

Node Parser::comparison() {
  const std::size_t begin = here();
  const auto sees_relation = [&] {
    return peek().text.find_first_of("=!<>in") == 0 &&
           (is_among(peek().text, "== != < <= > >= in is") || (sees("not") && sees("in", 1)));
  };
  Node first = binary(1);
  if (!sees_relation()) return first;
  Nodes parts;
  parts.push_back(std::move(first));
  while (sees_relation()) {
    const std::size_t start = here();
    std::string relation(next().text);
    if (relation == "not" || (relation == "is" && sees("not"))) relation.append(" ") += next().text;
    parts.push_back(make(Kind::Comparison, start, std::move(relation), binary(1)));
  }
  return node_of(Kind::Compare, begin, "", std::move(parts));
}

Node Parser::binary(int least_precedence) {
  const std::size_t begin = here();
  Node left = factor();
  for (int level = 0; (level = precedence_of(peek())) >= least_precedence;) {
    std::string operation(next().text);
    Node right = binary(level + 1);
    left = make(Kind::BinOp, begin, std::move(operation), std::move(left), std::move(right));
  }
  return left;
}

Node Parser::factor() {
  const Nested nested(*this);
  const std::size_t begin = here();
  if (sees("-") || sees("+") || sees("~")) {
    std::string operation(next().text);
    return make(Kind::UnaryOp, begin, std::move(operation), factor());
  }
  Node base = accept("await") ? make(Kind::Await, begin, "", primary()) : primary();
  if (!accept("**")) return base;
  return make(Kind::BinOp, begin, "**", std::move(base), factor());
}

Node Parser::primary() {
  const std::size_t begin = here();
  Node value = atom();
  while (true) {
    if (accept(".")) {
      value = make(Kind::Attribute, begin, name(), std::move(value));
    } else if (sees("(")) {
      Nodes parts;
      parts.push_back(std::move(value));
      value = node_of(Kind::Call, begin, "", arguments(std::move(parts)));
    } else if (accept("[")) {
      const std::size_t start = here();
      Node index = tuple_of(&Parser::slice);
      if (index.is(Kind::Starred)) index = make(Kind::Tuple, start, "", std::move(index));
      expect("]");
      value = make(Kind::Subscript, begin, "", std::move(value), std::move(index));
    } else {
      return value;
    }
  }
}

// A generator that is the only argument spans the call's brackets.
Parser::Nodes Parser::arguments(Nodes items) {
  const std::size_t begin = next().span.begin;
  const std::size_t before = items.size();
  items = items_until(")", &Parser::argument, std::move(items));
  if (items.size() == before + 1 && items.back().is(Kind::GeneratorExp) &&
      items.back().span.end == items.back()[1].span.end)
    items.back().span = {begin, end_};
  return items;
}

Node Parser::argument() {
  const std::size_t begin = here();
  if (accept("**")) return make(Kind::Keyword, begin, "", expression());
  if (sees("=", 1)) {
    std::string keyword = name();
    next();
    return make(Kind::Keyword, begin, std::move(keyword), expression());
  }
  Node value = named_expression();
  if (!sees_comprehension()) return value;
  return make(Kind::GeneratorExp, begin, "", std::move(value), comprehensions());
}

Node Parser::slice() {
  const std::size_t begin = here();
  Node lower = sees(":") ? Node() : named_expression();
  if (!accept(":")) return lower;
  Node upper = sees_expression() ? expression() : Node();
  Node step = accept(":") && sees_expression() ? expression() : Node();
  return make(Kind::Slice, begin, "", std::move(lower), std::move(upper), std::move(step));
}

Node Parser::atom() {
  const std::size_t begin = here();
  if (sees_name()) return make(Kind::Name, begin, name());
  if (sees(Token::Kind::String)) return strings();
  if (sees(Token::Kind::Number)) return make(Kind::Number, begin, std::string(next().text));
  if (sees("None") || sees("True") || sees("False") || sees("..."))
    return make(Kind::Constant, begin, std::string(next().text));
  if (accept("(")) return parenthesised();
  if (accept("{")) return braces();
  if (!accept("[")) unexpected("a value");
  if (accept("]")) return make(Kind::List, begin, "");
  return display(begin, named_expression(), Kind::List, Kind::ListComp, "]");
}

Node Parser::parenthesised() {
  const std::size_t begin = end_ - 1;
  if (accept(")")) return make(Kind::Tuple, begin, "");
  Node first = sees("yield") ? assigned_value() : named_expression();
  if (accept(")")) return first;
  return display(begin, std::move(first), Kind::Tuple, Kind::GeneratorExp, ")");
}

Node Parser::display(std::size_t begin, Node first, Kind plain, Kind comprehended,
                     std::string_view closer) {
  Nodes items;
  items.push_back(std::move(first));
  if (accept(",")) {
    return node_of(plain, begin, "",
                   items_until(closer, &Parser::named_expression, std::move(items)));
  }
  const bool comprehends = sees_comprehension();
  if (comprehends) items.push_back(comprehensions());
  expect(closer);
  return node_of(comprehends ? comprehended : plain, begin, "", std::move(items));
}

Node Parser::braces() {
  const std::size_t begin = end_ - 1;
  Nodes parts;
  while (!sees("}")) {
    Node key = accept("**") ? Node() : named_expression();
    if (key && parts.empty() && !sees(":"))
      return display(begin, std::move(key), Kind::Set, Kind::SetComp, "}");
    if (key) expect(":");
    parts.push_back(std::move(key));
    parts.push_back(expression());
    if (parts.size() == 2 && sees_comprehension()) {
      parts.push_back(comprehensions());
      expect("}");
      return node_of(Kind::DictComp, begin, "", std::move(parts));
    }
    if (!accept(",")) break;
  }
  expect("}");
  return node_of(Kind::Dict, begin, "", std::move(parts));
}

Node Parser::comprehensions() {
  Nodes clauses;
  while (sees_comprehension()) {
    const std::size_t begin = here();
    accept("async");
    next();
    Nodes parts;
    check_target(parts.emplace_back(tuple_of(&Parser::star_target)));
    expect("in");
    do {
      parts.push_back(boolean(true));
    } while (accept("if"));
    clauses.push_back(node_of(Kind::Comprehension, begin, "", std::move(parts)));
  }
  return group(std::move(clauses));
}

Node Parser::strings() {
  const std::size_t begin = here();
  const bool is_bytes = peek().prefix.find('b') != std::string::npos;
  bool formats = false;
  Nodes parts;
  std::string run;
  const auto end_run = [&] {
    if (!run.empty()) parts.push_back(make(Kind::Str, begin, std::exchange(run, {})));
  };
  while (sees(Token::Kind::String)) {
    const Token& token = next();
    formats |= token.prefix.find_first_of("ft") != std::string::npos;
    for (const StringPiece& piece : token.pieces) {
      if (piece.is_field) {
        end_run();
        parts.push_back(field(piece));
      } else {
        run += text_of_piece(source_.at(piece.span), token.prefix);
      }
    }
  }
  if (!formats) return make(is_bytes ? Kind::Bytes : Kind::Str, begin, std::move(run));
  end_run();
  return node_of(Kind::JoinedStr, begin, "", std::move(parts));
}

Node Parser::field(const StringPiece& piece) const {
  Parser inner(source_, tokenize_field(source_, piece.span), depth_);
  Nodes parts;
  parts.push_back(inner.assigned_value());
  if (inner.sees_comprehension()) {
    parts[0] = inner.make(Kind::GeneratorExp, piece.span.begin, "", std::move(parts[0]),
                          inner.comprehensions());
  }
  if (!inner.sees(Token::Kind::End)) inner.unexpected("'}'");
  for (const StringPiece& nested : piece.spec) parts.push_back(field(nested));
  return inner.node_of(Kind::FormattedValue, piece.span.begin, piece.is_plain ? "" : "!",
                       std::move(parts));
}

}  // namespace dryfit::script
