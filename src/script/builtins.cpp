// Python's built-in functions, where their arguments are known.

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

std::string_view type_name(const Object& object) {
  using enum Object::Kind;
  return object.is(Bool)    ? "bool"
         : object.is(Int)   ? "int"
         : object.is(Float) ? "float"
         : object.is(Str)   ? "str"
         : object.is(Dict)  ? "dict"
         : object.is(List)  ? "list"
         : object.is(None)  ? "None"
                            : "";
}

std::optional<bool> is_instance(const Object& object, const Object& types) {
  const std::string_view own = type_name(object);
  if (own.empty()) return std::nullopt;
  bool is_known = true;
  for (const Object* type : types.is(Object::Kind::List)
                                ? std::vector<const Object*>(types.items.begin(), types.items.end())
                                : std::vector{&types}) {
    const std::string name = dotted_name(*type);
    if (name == own || (name == "int" && own == "bool")) return true;
    is_known &=
        is_among(name, "bool int float str dict list") || (name == "tuple" && own != "list");
  }
  return is_known ? std::optional(false) : std::nullopt;
}

}  // namespace

Object* Evaluator::call_builtin(const std::string& name, const Arguments& arguments) {
  Object* first = arguments.get(0);
  if (is_among(name, "print display repr type id")) return unknown();
  if (is_among(name, "exit quit sys.exit")) {
    if (undecided_ > 0) stop();
    return none();
  }
  if (name == "exec") {
    if (arguments.items.size() > 1) return none();
    // Without a scope of its own, it may set any variable.
    for (Field& field : changed(frame_->scope).fields) {
      if (field.value->is_constant()) field.value = unknown();
    }
    return nullptr;
  }
  if (name == "dict") {
    Object* dict = make(Kind::Dict);
    dict_method(dict, "update", arguments);
    return dict;
  }
  if (name == "super") {
    const Object* type = frame_->function != nullptr ? frame_->function->subclass : nullptr;
    if (type == nullptr || frame_->self == nullptr) return unknown();
    Object* bases = make(Kind::Class);
    bases->items = type->items;
    Object* proxy = make(Kind::Instance, "super", bases);
    proxy->items = {frame_->self};
    return proxy;
  }
  if (is_among(name, "list tuple set") && first == nullptr) return list({});
  if (first == nullptr) return nullptr;
  if (is_among(name, "int float str bool abs round math.ceil math.floor pathlib.Path"))
    return arguments.items.size() == 1 ? convert(name, first) : unknown();
  if (is_among(name, "getattr setattr hasattr vars isinstance")) return reflect(name, arguments);
  if (is_among(name, "list tuple set len min max sum any all range enumerate zip"))
    return iterate(name, arguments);
  return nullptr;
}

Object* Evaluator::convert(const std::string& type, Object* value) {
  if (type == "bool") return boolean(truth_of(*value));
  if (!value->is_constant()) return unknown();
  if (type == type_name(*value)) return value;
  if (type == "str" || type == "pathlib.Path") return string(constant_text(*value));
  const auto x = value->is_number() ? std::optional(value->number) : parse_number(value->text);
  if (!x) return unknown();
  Object* result = type == "float"        ? number(*x, Kind::Float)
                   : type == "abs"        ? number(std::abs(*x), value->kind)
                   : type == "round"      ? number(std::nearbyint(*x))
                   : type == "math.ceil"  ? number(std::ceil(*x))
                   : type == "math.floor" ? number(std::floor(*x))
                                          : number(std::trunc(*x));
  if (value->is(Kind::Str)) result->flag = value->flag;
  return result;
}

Object* Evaluator::reflect(const std::string& name, const Arguments& arguments) {
  Object* object = arguments.items[0];
  const bool is_plain = object->is(Kind::Instance) && object->items.empty();
  if (name == "vars") {
    if (!is_plain) return unknown();
    Object* view = record(Kind::Dict, object->fields, object->is_open);
    view->parent = object;
    return view;
  }
  const Object* second = arguments.get(1);
  Object* third = arguments.get(2);
  if (second == nullptr) return unknown();
  if (name == "isinstance") return boolean(is_instance(*object, *second));
  if (name == "setattr") {
    if (third == nullptr) return unknown();
    if (!second->is(Kind::Str) && !object->is_constant()) forget(object);
    store_attribute(object, {second->is(Kind::Str) ? second->text : "[]", third});
    return none();
  }
  if (!second->is(Kind::Str)) return unknown();
  const bool is_own =
      find_field(object->fields, second->text) != nullptr ||
      (is_plain && object->parent != nullptr && member(object->parent, second->text) != nullptr);
  const bool is_absent = is_plain && !is_own && !object->is_open;
  if (name == "getattr")
    return is_absent && third != nullptr ? third : attribute(object, second->text);
  return is_absent || is_own ? boolean(is_own) : unknown();
}

Object* Evaluator::iterate(const std::string& name, const Arguments& arguments) {
  constexpr double kLongestRange = 64;
  Object* first = arguments.items[0];
  const bool is_one = arguments.items.size() == 1;
  if (name == "len" && first->is(Kind::Str)) return number(static_cast<double>(first->text.size()));
  // These keep what a loop over a model's parts is about.
  if (is_among(name, "list tuple") && first->is_term()) return first;
  if (name == "enumerate" && first->is_term()) return nullptr;
  const bool takes_several = is_among(name, "min max range zip") && (!is_one || name == "range");
  const std::optional<Objects> items = takes_several ? arguments.items : items_of(first);
  if (!items || !arguments.keywords.empty() || arguments.is_open || (!is_one && !takes_several))
    return unknown();
  if (is_among(name, "list tuple set")) return list(*items);
  if (name == "len") return number(static_cast<double>(items->size()));
  Objects results;
  if (name == "enumerate") {
    for (Object* one : *items)
      results.push_back(list({number(static_cast<double>(results.size())), one}));
    return list(results);
  }
  if (name == "zip") {
    const auto left = items_of(first);
    const auto right = arguments.items.size() == 2 ? items_of(arguments.items[1]) : std::nullopt;
    if (!left || !right) return unknown();
    for (std::size_t i = 0; i < std::min(left->size(), right->size()); ++i)
      results.push_back(list({(*left)[i], (*right)[i]}));
    return list(results);
  }
  if (!std::ranges::all_of(*items, &Object::is_number)) return unknown();
  const auto is_true = [](const Object* one) { return one->number != 0; };
  if (name == "any") return boolean(std::ranges::any_of(*items, is_true));
  if (name == "all") return boolean(std::ranges::all_of(*items, is_true));
  if (name == "sum") {
    Object* total = number(0);
    for (Object* one : *items) total = binary("+", total, one);
    return total;
  }
  if (items->empty()) return unknown();
  if (name == "min") return std::ranges::min(*items, {}, &Object::number);
  if (name == "max") return std::ranges::max(*items, {}, &Object::number);
  const double begin = is_one ? 0 : first->number;
  const double count = items->back()->number - begin;
  if (items->size() > 2 || count > kLongestRange) return unknown();
  for (int i = 0; i < count; ++i) results.push_back(number(begin + i));
  return list(results);
}

}  // namespace dryfit::script
