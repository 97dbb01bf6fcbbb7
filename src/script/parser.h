#pragma once

// Recursive descent, with the names of the rules in CPython's Grammar/python.gram. It accepts all
// that CPython does, and leaves out the checks that need more than the grammar.

#include <utility>

#include "script/syntax.h"
#include "script/tokens.h"

namespace dryfit::script {

class Parser {
 public:
  Parser(const Source& source, std::vector<Token> tokens, int depth = 0)
      : source_(source), tokens_(std::move(tokens)), depth_(depth) {}

  Node file();

 private:
  using Kind = Node::Kind;
  using Nodes = std::vector<Node>;
  using Rule = Node (Parser::*)();

  // Counts a rule that may call itself with no bracket between.
  class Nested {
   public:
    explicit Nested(Parser& parser);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --parser_.depth_; }

   private:
    Parser& parser_;
  };

  // parser.cpp
  const Token& peek(std::size_t ahead = 0) const;
  std::size_t here() const { return peek().span.begin; }
  const Token& next();
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool sees(Token::Kind kind) const { return peek().kind == kind; }
  bool sees_name(std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  [[noreturn]] void unexpected(std::string_view wanted) const;
  // Of all that was read since `begin`.
  Node node_of(Kind kind, std::size_t begin, std::string text, Nodes children) const;
  template <typename... Children>
  Node make(Kind kind, std::size_t begin, std::string text, Children... children) const {
    Nodes all;
    (all.push_back(std::move(children)), ...);
    return node_of(kind, begin, std::move(text), std::move(all));
  }
  Node group(Nodes children) const { return node_of(Kind::Group, here(), "", std::move(children)); }
  Node after(std::string_view word, Rule rule) { return accept(word) ? (this->*rule)() : Node(); }
  // Items apart by commas, and the word that closes them.
  Nodes items_until(std::string_view closer, Rule rule, Nodes items = {});

  // parse_statements.cpp
  void statement(Nodes& into);
  void simple_statements(Nodes& into);
  Node simple_statement();
  Node assignment();
  void check_target(const Node& target) const;
  Node import_statement();
  Node alias();
  std::string dotted_name();
  Node compound_statement();
  Node block();
  Node else_block();
  Node if_statement();
  Node try_statement();
  Node with_items();
  Node with_item();
  Node definition();
  Node type_parameters();
  Node parameter();

  // parse_patterns.cpp
  bool sees_match() const;
  Node match_statement();
  Node pattern();
  Node closed_pattern();
  Node pattern_argument();
  Node mapping_pattern();

  // parse_expressions.cpp
  bool sees_expression() const;
  // One item, or a Tuple of several that have no brackets.
  Node tuple_of(Rule rule);
  Node star_expressions();
  Node assigned_value();
  Node star_expression();
  Node star_target();
  Node named_expression();
  Node expression();
  Node lambda_parameter();
  Node boolean(bool is_or);
  Node inversion();
  Node comparison();
  Node binary(int least_precedence);
  Node factor();
  Node primary();
  Node argument();
  Nodes arguments(Nodes items);
  Node slice();
  Node atom();
  Node parenthesised();
  Node display(std::size_t begin, Node first, Kind plain, Kind comprehended,
               std::string_view closer);
  Node braces();
  Node comprehensions();
  bool sees_comprehension() const { return sees("for") || (sees("async") && sees("for", 1)); }
  Node strings();
  Node field(const StringPiece& piece) const;

  const Source& source_;
  std::vector<Token> tokens_;
  int depth_;
  std::size_t at_ = 0;
  std::size_t end_ = 0;  // of the last token that has any text
};

}  // namespace dryfit::script
