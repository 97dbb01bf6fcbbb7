#include "core/text.h"
#include "script/parser.h"

namespace dryfit::script {

void Parser::statement(Nodes& into) {
  if (Node compound = compound_statement()) return into.push_back(std::move(compound));
  simple_statements(into);
}

void Parser::simple_statements(Nodes& into) {
  do {
    into.push_back(simple_statement());
  } while (accept(";") && !sees(Token::Kind::Newline));
  if (!sees(Token::Kind::Newline)) unexpected("the line's end");
  next();
}

Node Parser::simple_statement() {
  const std::size_t begin = here();
  if (accept("pass")) return make(Kind::Pass, begin, "");
  if (accept("break")) return make(Kind::Break, begin, "");
  if (accept("continue")) return make(Kind::Continue, begin, "");
  if (accept("return"))
    return make(Kind::Return, begin, "", sees_expression() ? star_expressions() : Node());
  if (sees("raise") || sees("assert")) {
    const bool raises = next().text == "raise";
    Node first = raises && !sees_expression() ? Node() : expression();
    Node second = after(raises ? "from" : ",", &Parser::expression);
    return make(raises ? Kind::Raise : Kind::Assert, begin, "", std::move(first),
                std::move(second));
  }
  if (sees("del") || sees("global") || sees("nonlocal")) {
    const Kind kind = sees("del") ? Kind::Delete : sees("global") ? Kind::Global : Kind::Nonlocal;
    next();
    Nodes targets;
    do {
      check_target(targets.emplace_back(primary()));
    } while (accept(",") && sees_expression());
    return node_of(kind, begin, "", std::move(targets));
  }
  if (sees("import") || sees("from")) return import_statement();
  if (!sees("type") || !sees_name(1)) return assignment();
  next();
  std::string alias_name = name();
  Node parameters = type_parameters();
  expect("=");
  return make(Kind::TypeAlias, begin, std::move(alias_name), std::move(parameters), expression());
}

Node Parser::assignment() {
  const std::size_t begin = here();
  Nodes parts;
  parts.push_back(assigned_value());
  if (accept(":")) {
    check_target(parts[0]);
    parts.push_back(expression());
    parts.push_back(after("=", &Parser::assigned_value));
    return node_of(Kind::AnnAssign, begin, "", std::move(parts));
  }
  if (sees(Token::Kind::Operator) && peek().text.size() > 1 && peek().text.ends_with('=') &&
      !sees(":=")) {
    check_target(parts[0]);
    const std::string_view operation = next().text;
    parts.push_back(assigned_value());
    return node_of(Kind::AugAssign, begin, std::string(operation.substr(0, operation.size() - 1)),
                   std::move(parts));
  }
  while (accept("=")) {
    check_target(parts.back());
    parts.push_back(assigned_value());
  }
  const Kind kind = parts.size() == 1 ? Kind::Expr : Kind::Assign;
  return node_of(kind, begin, "", std::move(parts));
}

void Parser::check_target(const Node& target) const {
  if (target.is(Kind::Tuple) || target.is(Kind::List) || target.is(Kind::Starred)) {
    for (const Node& item : target.children) check_target(item);
  } else if (!target.is(Kind::Name) && !target.is(Kind::Attribute) && !target.is(Kind::Subscript)) {
    source_.fail(target.span.begin, "nothing can be assigned to this");
  }
}

Node Parser::import_statement() {
  const std::size_t begin = here();
  const bool is_from = next().text == "from";
  std::string module;
  if (is_from) {
    while (sees(".") || sees("...")) module += next().text;
    if (module.empty() || !sees("import")) module += dotted_name();
    expect("import");
    if (accept("("))
      return node_of(Kind::ImportFrom, begin, module, items_until(")", &Parser::alias));
  }
  Nodes aliases;
  do {
    aliases.push_back(alias());
  } while (accept(","));
  return node_of(is_from ? Kind::ImportFrom : Kind::Import, begin, module, std::move(aliases));
}

Node Parser::alias() {
  const std::size_t begin = here();
  std::string imported = accept("*") ? "*" : dotted_name();
  if (!accept("as")) return make(Kind::Alias, begin, std::move(imported), Node());
  const std::size_t local = here();
  return make(Kind::Alias, begin, std::move(imported), make(Kind::Name, local, name()));
}

std::string Parser::dotted_name() {
  std::string dotted = name();
  while (accept(".")) dotted += '.' + name();
  return dotted;
}

// Absent where the statement is a simple one.
Node Parser::compound_statement() {
  const std::size_t begin = here();
  const std::size_t word = sees("async") ? 1 : 0;
  if (sees("@") || sees("class") || sees("def", word)) return definition();
  if (sees("if")) return if_statement();
  if (sees("try")) return try_statement();
  if (sees_match()) return match_statement();
  if (!sees("while") && !sees("for", word) && !sees("with", word)) return {};
  accept("async");
  const Kind kind = sees("while") ? Kind::While : sees("for") ? Kind::For : Kind::With;
  next();
  Nodes parts;
  if (kind == Kind::For) {
    check_target(parts.emplace_back(tuple_of(&Parser::star_target)));
    expect("in");
  }
  parts.push_back(kind == Kind::For     ? star_expressions()
                  : kind == Kind::While ? named_expression()
                                        : with_items());
  parts.push_back(block());
  if (kind != Kind::With) parts.push_back(else_block());
  return node_of(kind, begin, "", std::move(parts));
}

Node Parser::block() {
  expect(":");
  Nodes statements;
  if (!sees(Token::Kind::Newline)) {
    simple_statements(statements);
    return group(std::move(statements));
  }
  next();
  if (!sees(Token::Kind::Indent)) unexpected("an indented block");
  next();
  while (!sees(Token::Kind::Dedent)) statement(statements);
  next();
  return group(std::move(statements));
}

Node Parser::else_block() { return accept("else") ? block() : group({}); }

Node Parser::if_statement() {
  const Nested nested(*this);
  const std::size_t begin = next().span.begin;
  Node test = named_expression();
  Node body = block();
  Node otherwise = sees("elif") ? make(Kind::Group, begin, "", if_statement()) : else_block();
  return make(Kind::If, begin, "", std::move(test), std::move(body), std::move(otherwise));
}

Node Parser::try_statement() {
  const std::size_t begin = next().span.begin;
  Node body = block();
  if (!sees("except") && !sees("finally")) unexpected("'except'");
  Nodes handlers;
  while (sees("except")) {
    const std::size_t start = next().span.begin;
    accept("*");
    Node type = sees(":") ? Node() : tuple_of(&Parser::expression);
    std::string caught = accept("as") ? name() : "";
    handlers.push_back(
        make(Kind::ExceptHandler, start, std::move(caught), std::move(type), block()));
  }
  Node otherwise = else_block();
  Node last = accept("finally") ? block() : group({});
  return make(Kind::Try, begin, "", std::move(body), group(std::move(handlers)),
              std::move(otherwise), std::move(last));
}

// A bracket holds the items only if the colon follows it, and it is no generator or the like.
Node Parser::with_items() {
  std::size_t ahead = 0;
  bool is_value = sees(")", 1);
  for (int open = 0; sees("(") && (ahead == 0 || open > 0); ++ahead) {
    const std::string_view word = peek(ahead).text;
    open += is_among(word, "( [ {") ? 1 : is_among(word, ") ] }") ? -1 : 0;
    is_value |= open == 1 && (is_among(word, "for yield :=") ||
                              (word == "*" && is_among(peek(ahead - 1).text, "( ,")));
  }
  if (ahead > 0 && !is_value && sees(":", ahead) && accept("("))
    return group(items_until(")", &Parser::with_item));
  Nodes items;
  do {
    items.push_back(with_item());
  } while (accept(","));
  return group(std::move(items));
}

Node Parser::with_item() {
  const std::size_t begin = here();
  Node value = expression();
  Node target = after("as", &Parser::star_target);
  if (target) check_target(target);
  return make(Kind::WithItem, begin, "", std::move(value), std::move(target));
}

Node Parser::definition() {
  Nodes decorators;
  while (accept("@")) {
    decorators.push_back(named_expression());
    if (!sees(Token::Kind::Newline)) unexpected("the line's end");
    next();
  }
  const std::size_t begin = here();
  const bool is_class = accept("class");
  if (!is_class) {
    accept("async");
    expect("def");
  }
  std::string defined = name();
  Nodes parts;
  parts.push_back(group(std::move(decorators)));
  parts.push_back(type_parameters());
  if (is_class) {
    parts.push_back(group(sees("(") ? arguments({}) : Nodes()));
  } else {
    expect("(");
    parts.push_back(group(items_until(")", &Parser::parameter)));
    parts.push_back(after("->", &Parser::expression));
  }
  parts.push_back(block());
  return node_of(is_class ? Kind::ClassDef : Kind::FunctionDef, begin, std::move(defined),
                 std::move(parts));
}

Node Parser::type_parameters() {
  return group(accept("[") ? items_until("]", &Parser::parameter) : Nodes());
}

Node Parser::parameter() {
  const std::size_t begin = here();
  std::string text(sees("*") || sees("**") || sees("/") ? next().text : "");
  if (text.empty() || text == "**" || (text == "*" && sees_name())) text += name();
  Node annotation = after(":", &Parser::star_expression);
  Node value = after("=", &Parser::star_expression);
  return make(Kind::Parameter, begin, std::move(text), std::move(annotation), std::move(value));
}

}  // namespace dryfit::script
