#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "shell/parser.h"

namespace dryfit::shell {
namespace {

Node around(Node::Kind kind, Node child) {
  Node node = {.kind = kind};
  node.children.push_back(std::move(child));
  return node;
}

Node only_child_or(Node node) {
  return node.children.size() == 1 ? std::move(node.children.front()) : std::move(node);
}

Word literal_word(std::string_view text) { return {{Part{.text = text_of(text)}}}; }

}  // namespace

Node Parser::whole_script() {
  Node script = list();
  while (take(")")) script.children.push_back(list());  // as in the title "1) Train"
  if (!at_end()) {
    fail(at_, fmt::format("nothing opens the {}. Remove it, or put a # before a line of prose",
                          peek() == ';' ? ";;" : next_token()));
  }
  return script;
}

Node Parser::list() {
  Node node = {.kind = Node::Kind::List};
  for (skip_lines(); !at_closer(); skip_lines()) {
    if (take(";") || take("&") || take("|")) continue;
    Node child = chain();
    node.children.push_back(take("&") ? around(Node::Kind::Background, std::move(child))
                                      : std::move(child));
  }
  return node;
}

Node Parser::chain() {
  Node node = around(Node::Kind::Chain, pipeline());
  for (skip_blanks(); rest().starts_with("&&") || rest().starts_with("||"); skip_blanks()) {
    std::string joint = string_of(take_text(2));
    skip_lines();
    node.children.emplace_back(pipeline()).joint = std::move(joint);
  }
  return only_child_or(std::move(node));
}

Node Parser::pipeline() {
  const bool negated = take_keyword("!");
  Node node = around(Node::Kind::Pipeline, command());
  for (skip_blanks(); !rest().starts_with("||") && (take("|&") || take("|")); skip_blanks()) {
    skip_lines();
    node.children.push_back(command());
  }
  return negated ? around(Node::Kind::Not, only_child_or(std::move(node)))
                 : only_child_or(std::move(node));
}

Node Parser::command() {
  const Level level(*this);
  skip_blanks();
  // A prompt comes along when a line is pasted, and so does a notebook's "!".
  const std::string_view first = next_token();
  if (first == "$" || (first.ends_with('$') && first.find('@') != std::string_view::npos &&
                       first.find_first_of("=\"'") == std::string_view::npos)) {
    if (rest().substr(first.size()).starts_with(' ')) at_ += first.size();
  }
  take("!");
  skip_blanks();
  if (rest().starts_with("time ") && !rest().starts_with("time -")) take("time");
  skip_blanks();
  std::optional<Node> node = compound();
  if (!node) return simple();
  for (skip_blanks(); redirection(*node);) skip_blanks();
  return std::move(*node);
}

std::optional<Node> Parser::compound() {
  const std::size_t opened = at_;
  if (const std::size_t close =
          rest().starts_with("((") ? end_of_arithmetic(at_ + 2) : std::string::npos;
      close != std::string::npos) {
    at_ = close + 2;
    return Node{.kind = Node::Kind::Arithmetic,
                .words = {expanded_text(slice(script_, opened + 2, close - opened - 2))}};
  }
  if (take("(")) {
    Node node = around(Node::Kind::Subshell, list());
    expect(")", "(", opened);
    return node;
  }
  if (take_keyword("{")) {
    Node node = list();
    expect("}", "{", opened);
    return node;
  }
  if (take_keyword("if")) return conditional();
  if (take_keyword("while")) return loop(false);
  if (take_keyword("until")) return loop(true);
  if (take_keyword("for") || take_keyword("select")) return for_loop();
  if (take_keyword("case")) return selection();
  if (take_keyword("[[")) return test();

  const bool announced = take_keyword("function");
  skip_blanks();
  std::string name(next_token());
  at_ += name.size();
  skip_blanks();
  const bool has_brackets = take("()") || take("( )");
  if (!name.empty() && name.find_first_of("=$\"'`") == std::string::npos &&
      (announced || has_brackets))
    return function(std::move(name));
  at_ = opened;
  return std::nullopt;
}

Node Parser::conditional() {
  const std::size_t opened = at_;
  Node node = {.kind = Node::Kind::If};
  do {
    node.children.push_back(list());
    expect("then", "if", opened);
    node.children.push_back(list());
  } while (take_keyword("elif"));
  if (take_keyword("else")) node.children.push_back(list());
  expect("fi", "if", opened);
  return node;
}

Node Parser::loop(bool until) {
  const std::size_t opened = at_;
  Node node = around(Node::Kind::While, until ? around(Node::Kind::Not, list()) : list());
  node.children.push_back(loop_body());
  node.shifts =
      std::string_view(view_).substr(opened, at_ - opened).find("shift") != std::string_view::npos;
  return node;
}

Node Parser::loop_body() {
  const std::size_t opened = at_;
  skip_blanks();
  take(";");
  skip_lines();
  if (next_token() == "{") return command();
  expect("do", "loop", opened);
  Node body = list();
  expect("done", "loop", opened);
  return body;
}

Node Parser::for_loop() {
  skip_blanks();
  if (take("((")) return counted_loop(end_of_arithmetic(at_));
  Node node = {.kind = Node::Kind::For, .name = std::string(next_token())};
  at_ += node.name.size();
  skip_lines();
  if (take_keyword("in")) {
    for (skip_blanks(); !next_token().empty(); skip_blanks()) node.words.push_back(word());
  } else {
    node.words.push_back({{Part{.kind = Part::Kind::Parameter, .quoted = true, .name = "@"}}});
  }
  node.children.push_back(loop_body());
  return node;
}

// for ((start; condition; step))
Node Parser::counted_loop(std::size_t close) {
  if (close == std::string::npos) never_closed("((", at_);
  const auto clause = [&] {
    const std::size_t end = std::min(view_.find(';', at_), close);
    const Text text = take_text(end - std::min(at_, end));
    take(";");
    return Node{.kind = Node::Kind::Arithmetic,
                .words = {trim(string_of(text)).empty() ? literal_word("1") : expanded_text(text)}};
  };
  Node node = around(Node::Kind::List, clause());
  Node loop = around(Node::Kind::While, clause());
  Node step = clause();
  at_ = close + 2;
  loop.children.push_back(loop_body());
  loop.children.push_back(std::move(step));
  node.children.push_back(std::move(loop));
  return node;
}

Node Parser::selection() {
  const std::size_t opened = at_;
  skip_blanks();
  Node node = {.kind = Node::Kind::Case, .words = {word()}};
  expect("in", "case", opened);
  for (skip_lines(); !take_keyword("esac"); skip_lines()) {
    Node& arm = node.children.emplace_back(Node{.kind = Node::Kind::Arm});
    take("(");
    do {
      skip_blanks();
      arm.words.push_back(word());
      skip_blanks();
    } while (take("|"));
    expect(")", "case", opened);
    arm.children.push_back(list());
    arm.joint = take(";;&") ? ";;&" : take(";&") ? ";&" : take(";;") ? ";;" : "";
  }
  return node;
}

Node Parser::function(std::string name) {
  skip_lines();
  Node node = around(Node::Kind::Function, command());
  node.name = std::move(name);
  return node;
}

Node Parser::test() {
  const std::size_t opened = at_;
  Node node = {.kind = Node::Kind::Test};
  for (skip_lines(); !take_keyword("]]"); skip_lines()) {
    if (at_end() || peek() == ';') never_closed("[[", opened);
    if (take_keyword("=~")) {
      node.words.push_back(literal_word("=~"));
      skip_blanks();
      read_parts(node.words.emplace_back(), " \t\n", Quoting::None);
    } else if (next_token().empty()) {
      const bool is_pair = rest().starts_with("&&") || rest().starts_with("||");
      node.words.push_back({{Part{.text = take_text(is_pair ? 2 : 1)}}});
    } else {
      node.words.push_back(word());
    }
  }
  return node;
}

Node Parser::simple() {
  Node node = {.kind = Node::Kind::Simple, .begin = offset(at_)};
  bool assigns = true;
  for (; !at_end(); skip_blanks()) {
    if (redirection(node)) continue;
    if (std::string_view("\n;&|)").find(peek()) != std::string_view::npos) break;
    if (std::optional<Assignment> made = assigns ? assignment(true) : std::nullopt) {
      node.assignments.push_back(std::move(*made));
    } else {
      if (node.words.empty()) {
        node.first_word = offset(at_);
        assigns = declares(next_token());
      }
      node.words.push_back(word());
    }
    std::size_t last = at_ - 1;
    while (last > 0 && view_[last] == '\n') last = view_.rfind('\\', last) - 1;
    node.end = offset(last) < 0 ? -1 : offset(last) + 1;
  }
  return node;
}

std::optional<Assignment> Parser::assignment(bool named) {
  const std::size_t start = at_;
  Assignment made;
  while (named && is_name_character(peek())) made.name += view_[at_++];
  if (peek() == '[' && named == !made.name.empty()) {
    const std::string_view target = rest().substr(0, rest().substr(0, 256).find_first_of("\n="));
    if (const std::size_t end = target.rfind(']');
        target.ends_with(']') || target.ends_with("]+")) {
      made.index.push_back(expanded_text(slice(script_, at_ + 1, end - 1)));
      at_ += end + 1;
    }
  }
  made.appends = take("+");
  if ((named ? !is_variable_name(made.name) : made.index.empty()) || !take("=")) {
    at_ = start;
    return std::nullopt;
  }
  made.is_list = named && take("(");
  if (!made.is_list) {
    made.value = word();
    return made;
  }
  for (skip_lines(); !take(")"); skip_lines()) {
    const std::size_t before = at_;
    std::optional<Assignment> item = assignment(false);
    made.items.push_back(item ? std::move(*item) : Assignment{.value = word()});
    if (at_ == before) never_closed("(", start);
  }
  return made;
}

bool Parser::redirection(Node& node) {
  const std::size_t start = at_;
  const char stream = is_digit(peek()) || peek() == '&' ? view_[at_++] : '\0';
  if ((peek() != '<' && peek() != '>') || rest().substr(1).starts_with('(') ||
      placeholder_length() > 0) {
    at_ = start;
    return false;
  }
  const bool is_string = take("<<<");
  const bool is_document = !is_string && take("<<");
  const bool strips_tabs = is_document && take("-");
  const bool writes = !is_string && !is_document && view_[at_++] == '>';
  if (!is_string && !is_document) (void)(take(">") || take("&") || take("|"));
  skip_blanks();
  const std::size_t target = at_;
  auto text = std::make_shared<Word>(word());
  if (is_document) {
    std::string end = view_.substr(target, at_ - target);
    const bool quoted =
        std::erase_if(end, [](char c) { return c == '\'' || c == '"' || c == '\\'; }) > 0;
    *text = {};
    documents_.push_back({std::move(end), !quoted, strips_tabs, text});
  }
  if (is_digit(stream) && stream != (writes ? '1' : '0')) return true;
  node.redirections.push_back({writes                     ? Redirection::Kind::Output
                               : is_string || is_document ? Redirection::Kind::InputText
                                                          : Redirection::Kind::InputFile,
                               text});
  if (is_string) add_literal(*text, text_of("\n"), true);
  return true;
}

void Parser::read_documents() {
  for (const Document& document : std::exchange(documents_, {})) {
    Text body;
    while (!at_end()) {
      while (document.strips_tabs && take("\t")) {
      }
      const Text line = take_text(std::min(rest().find('\n'), rest().size()) + 1);
      if (trim(string_of(line)) == document.end) break;
      append(body, line);
    }
    *document.body =
        document.expands ? expanded_text(body) : Word{{Part{.quoted = true, .text = body}}};
  }
}

}  // namespace dryfit::shell
