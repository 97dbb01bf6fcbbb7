#include "script/edits.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "script/cells.h"
#include "script/tokens.h"

namespace dryfit::script {
namespace {

bool is_statement(const Node& node) {
  using enum Node::Kind;
  return node.is(Assign) || node.is(AnnAssign) || node.is(Expr) || node.is(Return);
}

// The nodes from `tree` down to `wanted`. Empty if it is not there.
std::vector<const Node*> path_to(const Node& tree, const Node& wanted) {
  if (&tree == &wanted) return {&tree};
  for (const Node& child : tree.children) {
    std::vector<const Node*> path = path_to(child, wanted);
    if (path.empty()) continue;
    path.insert(path.begin(), &tree);
    return path;
  }
  return {};
}

bool imports(const Node& statement, const std::string& name) {
  return std::ranges::any_of(statement.children, [&](const Node& alias) {
    return alias.is(Node::Kind::Alias) &&
           (alias[0] ? alias[0].text : alias.text.substr(0, alias.text.find('.'))) == name;
  });
}

}  // namespace

std::string python_literal(const nlohmann::ordered_json& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (value.is_string()) return python_string(value.get<std::string>());
  if (value.is_number()) return value.dump();
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items())
    items.push_back((value.is_object() ? python_string(key) + ": " : "") + python_literal(item));
  return value.is_object() ? fmt::format("{{{}}}", fmt::join(items, ", "))
                           : fmt::format("[{}]", fmt::join(items, ", "));
}

void Editor::add(Edit edit) {
  if (std::ranges::count(edits_, edit) == 0) edits_.push_back(std::move(edit));
}

std::size_t Editor::line_start(std::size_t offset) const {
  return offset == 0 ? 0 : source_.text.rfind('\n', offset - 1) + 1;
}

std::optional<std::string> Editor::indentation(std::size_t offset) const {
  const std::string_view before = source_.at({line_start(offset), offset});
  return trim(before).empty() ? std::optional(std::string(before)) : std::nullopt;
}

std::string_view Editor::line_end() const {
  return source_.text.find("\r\n") == std::string::npos ? "\n" : "\r\n";
}

void Editor::replace(const Node& node, std::string text) { add({node.span, std::move(text)}); }

void Editor::append(const Node& brackets, const std::string& item) {
  const std::vector<Token> tokens = tokenize_field(source_, brackets.span);
  const Token& closer = tokens[tokens.size() - 2];
  const Token& last = tokens[tokens.size() - 3];
  const Span after = {last.span.end, last.span.end};
  const bool is_dict = brackets.is(Node::Kind::Dict);
  if (brackets.children.size() == (is_dict ? 0 : 1)) {
    const bool follows = std::ranges::count(edits_, after, &Edit::span) > 0;
    return add({after, (follows ? ", " : "") + item});
  }
  const Node& neighbour = brackets[brackets.children.size() - (is_dict ? 2 : 1)];
  const auto indent = neighbour ? indentation(neighbour.span.begin) : std::nullopt;
  if (!indent || !indentation(closer.span.begin))
    return add({after, last.text == "," ? ' ' + item + ',' : ", " + item});
  if (last.text != ",") add({after, ","});
  const std::size_t line = line_start(closer.span.begin);
  add({{line, line}, fmt::format("{}{},{}", *indent, item, line_end())});
}

bool Editor::insert_line(const Node& node, const std::string& line) {
  const std::vector<const Node*> path = path_to(tree_, node);
  const auto statement =
      std::ranges::find_if(path, [](const Node* one) { return is_statement(*one); });
  const auto indent =
      statement == path.end() ? std::nullopt : indentation((*statement)->span.begin);
  if (!indent) return false;
  const std::size_t start = line_start((*statement)->span.begin);
  add({{start, start}, fmt::format("{}{}{}", *indent, line, line_end())});
  return true;
}

// It joins the last import before it, of its own cell.
void Editor::import(const std::string& module, const std::string& name, const Node& node) {
  const std::vector<const Node*> path = path_to(tree_, node);
  for (std::size_t i = 0; i + 1 < path.size(); ++i) {
    for (const Node* before = path[i]->children.data(); before != path[i + 1]; ++before) {
      if (imports(*before, name)) return;
    }
  }
  const Node* top = path.at(1);
  const bool is_decorated = (top->is(Node::Kind::FunctionDef) || top->is(Node::Kind::ClassDef)) &&
                            !(*top)[0].children.empty();
  std::size_t start = line_start(is_decorated ? (*top)[0][0].span.begin : top->span.begin);
  for (const Node* before = tree_.children.data(); before != top && source_.cells.empty();
       ++before) {
    const std::size_t end = source_.text.find('\n', before->span.end);
    if ((before->is(Node::Kind::Import) || before->is(Node::Kind::ImportFrom)) &&
        end < (before + 1)->span.begin)
      start = end + 1;
  }
  const std::string from = module.empty() ? "" : fmt::format("from {} ", module);
  add({{start, start}, fmt::format("{}import {}{}", from, name, line_end()), true});
}

Source Editor::result() const {
  std::vector<Edit> edits = edits_;
  std::ranges::stable_sort(edits, {}, [](const Edit& edit) {
    return std::tuple(edit.span.begin, edit.span.end, !edit.is_import);
  });
  Source changed = source_;
  for (auto edit = edits.rbegin(); edit != edits.rend(); ++edit) {
    const std::size_t gone = edit->span.end - edit->span.begin;
    changed.text.replace(edit->span.begin, gone, edit->text);
    for (Source::Cell& cell : changed.cells) {
      if (cell.begin > edit->span.begin) cell.begin = cell.begin + edit->text.size() - gone;
    }
  }
  return changed;
}

}  // namespace dryfit::script
