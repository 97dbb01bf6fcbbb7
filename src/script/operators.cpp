#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

// Below 0, 0 or above, for numbers and for lists of them.
std::optional<double> order_of(const Object& left, const Object& right) {
  if (left.is_number() && right.is_number()) return left.number - right.number;
  if (!left.is(Object::Kind::List) || !right.is(Object::Kind::List) || left.is_open ||
      right.is_open)
    return std::nullopt;
  for (std::size_t i = 0; i < std::min(left.items.size(), right.items.size()); ++i) {
    if (!left.items[i]->is_number() || !right.items[i]->is_number()) return std::nullopt;
    if (const auto order = order_of(*left.items[i], *right.items[i]); order != 0) return order;
  }
  return static_cast<double>(std::ssize(left.items) - std::ssize(right.items));
}

// NaN for an operator that is not followed.
double arithmetic(const std::string& operation, double a, double b) {
  return operation == "+"    ? a + b
         : operation == "-"  ? a - b
         : operation == "*"  ? a * b
         : operation == "/"  ? a / b
         : operation == "//" ? std::floor(a / b)
         : operation == "%"  ? a - b * std::floor(a / b)
         : operation == "**" ? std::pow(a, b)
         : operation == "<<" ? a * std::exp2(b)
         : operation == ">>" ? std::floor(a / std::exp2(b))
                             : std::nan("");
}

}  // namespace

Object* Evaluator::number_literal(std::string text) {
  text = to_lower(text);
  std::erase(text, '_');
  const int base = text.starts_with("0x")   ? 16
                   : text.starts_with("0o") ? 8
                   : text.starts_with("0b") ? 2
                                            : 0;
  if (base != 0) {
    std::int64_t value = 0;
    const auto read = std::from_chars(text.data() + 2, text.data() + text.size(), value, base);
    return read.ec == std::errc() ? number(static_cast<double>(value)) : unknown();
  }
  const std::optional<double> value = parse_number(text);
  if (!value) return unknown();
  return number(*value, text.find_first_of(".e") == std::string::npos ? Kind::Int : Kind::Float);
}

Object* Evaluator::unary(const std::string& operation, Object* operand) {
  if (operation == "not") {
    const std::optional<bool> truth = truth_of(*operand);
    return truth ? boolean(!*truth) : unknown();
  }
  return operand->is_number() && operation != "~" ? binary(operation, number(0), operand)
                                                  : unknown();
}

Object* Evaluator::binary(const std::string& operation, Object* left, Object* right) {
  if (left->is_number() && right->is_number()) {
    const bool is_float = left->is(Kind::Float) || right->is(Kind::Float) || operation == "/" ||
                          (operation == "**" && right->number < 0);
    return number(arithmetic(operation, left->number, right->number),
                  is_float ? Kind::Float : Kind::Int);
  }
  // A path is held as its text.
  if (left->is(Kind::Str) && right->is(Kind::Str) && is_among(operation, "+ /"))
    return string(left->text + (operation == "/" ? "/" : "") + right->text);
  if (left->is(Kind::List) && operation == "+") {
    Object* joined = list(left->items, left->is_open);
    list_method(joined, "extend", {{right}});
    return joined;
  }
  if (left->is(Kind::Dict) && operation == "|") {
    Object* joined = record(Kind::Dict, left->fields, left->is_open);
    update(joined, right);
    return joined;
  }
  Object* result = unknown();
  if (operation == "-") {
    result->text = operation;
    result->keywords = {{"left", left}, {"right", right}};
  }
  return result;
}

Object* Evaluator::compare(const Node& node) {
  Object* left = evaluate(node[0]);
  std::optional<bool> all = true;
  for (std::size_t i = 1; i < node.children.size() && all != false; ++i) {
    Object* right = evaluate(node[i][0]);
    if (const std::optional<bool> one = holds(node[i].text, left, right); one != true) all = one;
    left = right;
  }
  return boolean(all);
}

std::optional<bool> Evaluator::holds(const std::string& relation, Object* left, Object* right) {
  if (relation == "!=" || relation.find("not") != std::string::npos) {
    const std::optional<bool> opposite = holds(relation == "not in" ? "in" : "==", left, right);
    return opposite ? std::optional(!*opposite) : std::nullopt;
  }
  if (relation == "==" || relation == "is") return are_equal(*left, *right);
  if (relation != "in") {
    const std::optional<double> order = order_of(*left, *right);
    if (!order) return std::nullopt;
    return *order == 0 ? relation.ends_with('=') : relation.starts_with(*order < 0 ? '<' : '>');
  }
  if (left->is(Kind::Str) && right->is(Kind::Str))
    return right->text.find(left->text) != std::string::npos;
  const std::optional<Objects> items = items_of(right);
  if (!items) return std::nullopt;
  std::optional<bool> any = false;
  for (const Object* one : *items) {
    const std::optional<bool> same = are_equal(*left, *one);
    if (any != true && same != false) any = same;
  }
  // A key that only one way through the script adds.
  const Object* entry = right->is(Kind::Dict) ? value_of(right->fields, left->text) : nullptr;
  return entry != nullptr && entry->is(Kind::Unknown) ? std::nullopt : any;
}

}  // namespace dryfit::script
