#include <algorithm>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

// Marks the name of a key that is no string.
constexpr char kOtherKey = '\x01';

// The only option of an unknown value that is not None, which would have raised.
Object* without_none(Object* object) {
  if (!object->is(Object::Kind::Unknown)) return object;
  std::vector<Object*> options = object->items;
  std::erase_if(options, [](const Object* option) { return option->is(Object::Kind::None); });
  return options.size() == 1 ? options[0] : object;
}

}  // namespace

std::optional<std::string> key_name(const Object& key) {
  if (key.is(Object::Kind::Str)) return key.text;
  if (key.is_number()) return kOtherKey + std::to_string(key.number);
  if (key.is(Object::Kind::None)) return std::string(1, kOtherKey);
  return std::nullopt;
}

Object* Evaluator::evaluate(const Node& node) {
  const Visit visit(*this, node);
  switch (node.kind) {
    case Syntax::Name:
      return look_up(node.text);
    case Syntax::Str:
      return string(node.text);
    case Syntax::Number:
      return number_literal(node.text);
    case Syntax::Constant:
      return node.text == "None"  ? none()
             : node.text == "..." ? unknown()
                                  : boolean(node.text == "True");
    case Syntax::JoinedStr:
      return formatted(node);
    case Syntax::Attribute:
      return attribute(evaluate(node[0]), node.text);
    case Syntax::Subscript:
      return subscript(node);
    case Syntax::Call: {
      Object* function = without_none(evaluate(node[0]));
      return call(function, arguments_of(std::span(node.children).subspan(1)));
    }
    case Syntax::List:
    case Syntax::Tuple:
    case Syntax::Set:
      return sequence(node);
    case Syntax::Dict:
      return dictionary(node);
    case Syntax::ListComp:
    case Syntax::SetComp:
    case Syntax::GeneratorExp:
    case Syntax::DictComp:
      return comprehension(node);
    case Syntax::UnaryOp:
      return unary(node.text, evaluate(node[0]));
    case Syntax::BinOp: {
      Object* left = evaluate(node[0]);
      return binary(node.text, left, evaluate(node[1]));
    }
    case Syntax::Compare:
      return compare(node);
    case Syntax::BoolOp:
      return logical(node, 0);
    case Syntax::IfExp:
      return choose_value(
          truth_of(*evaluate(node[0])), [&] { return evaluate(node[1]); },
          [&] { return evaluate(node[2]); });
    case Syntax::NamedExpr: {
      Object* value = evaluate(node[1]);
      bind(node[0].text, value, site_of(node[1]));
      return value;
    }
    case Syntax::Lambda:
      return define_function(node, node[0]);
    case Syntax::Await:
      return evaluate(node[0]);
    case Syntax::Yield:
    case Syntax::YieldFrom:
      frame_->yields = true;
      evaluate(node[0]);
      return unknown();
    default:
      return unknown();
  }
}

// A name that nothing binds is built in, or comes from `import *`.
Object* Evaluator::look_up(const std::string& name) {
  constexpr std::size_t kNamesInAStep = 128;
  for (const Object* scope = frame_->scope; scope != nullptr; scope = scope->parent) {
    charge(scope->fields.size() / kNamesInAStep);
    if (Object* value = value_of(scope->fields, name)) return scope->is_open ? unknown() : value;
  }
  return term(Kind::Import, nullptr, name);
}

// The same term is the same object, so that what is stored into it can be read again.
Object* Evaluator::term(Kind kind, Object* parent, const std::string& text) {
  Object*& known = terms_[{kind, parent, text}];
  if (known == nullptr) known = make(kind, text, parent);
  return known;
}

// Of a class or its bases. Null where the script's own classes have none.
Object* Evaluator::member(Object* owner, const std::string& name) {
  const Visit visit(*this, *here_.node);
  if (Object* own = value_of(owner->fields, name)) return own;
  for (Object* base : owner->items) {
    if (Object* found = base->is(Kind::Class) ? member(base, name) : nullptr) return found;
  }
  return nullptr;
}

Object* Evaluator::attribute(Object* object, const std::string& name) {
  object = without_none(object);
  if (object->is(Kind::Str) || object->is(Kind::List) || object->is(Kind::Dict) ||
      object->is(Kind::Parser))
    return make(Kind::Method, name, object);
  if (object->is(Kind::Unknown)) {
    Object* any = nullptr;
    for (Object* option : object->items) any = either(any, attribute(option, name));
    return any != nullptr ? any : make(Kind::Attribute, name, object);
  }
  if (Object* own = object->is(Kind::Class) ? nullptr : value_of(object->fields, name)) return own;
  if (object->is_term()) {
    Object* known = known_attribute(object, name);
    return known != nullptr ? known : term(Kind::Attribute, object, name);
  }
  if (name == "__dict__") return reflect("vars", {{object}});
  const bool is_instance = object->is(Kind::Instance);
  Object* type = is_instance ? object->parent : object->is(Kind::Class) ? object : nullptr;
  Object* found = type != nullptr ? member(type, name) : nullptr;
  if (found == nullptr) {
    // What super() gives has the instance as its item.
    if (!is_instance || object->items.empty()) return unknown();
    return object->text == "super" && name == "__init__" ? make(Kind::Method, name, object)
           : object->text != "super"                     ? attribute(object->items[0], name)
           : object->items[0]->items.empty()             ? unknown()
                                             : attribute(object->items[0]->items[0], name);
  }
  if (!found->is(Kind::Function) || found->text == "staticmethod" ||
      (!is_instance && found->text != "classmethod"))
    return found;
  Object* bound = make(Kind::Bound, "", found);
  bound->items = {found->text == "classmethod" ? type
                  : object->text == "super"    ? object->items[0]
                                               : object};
  return found->text.ends_with("property") ? call(bound, {}) : bound;
}

Object* Evaluator::subscript(const Node& node) {
  Object* object = evaluate(node[0]);
  if (!node[1].is(Syntax::Slice)) return item(object, *evaluate(node[1]));
  if (object->is_term()) return term(Kind::Item, object, "");
  if (!(object->is(Kind::List) || object->is(Kind::Str)) || object->is_open || node[1][2])
    return unknown();
  const auto size = object->is(Kind::Str) ? std::ssize(object->text) : std::ssize(object->items);
  std::ptrdiff_t ends[] = {0, size};
  for (std::size_t i = 0; i < 2; ++i) {
    if (!node[1][i]) continue;
    const Object* end = evaluate(node[1][i]);
    if (!end->is(Kind::Int)) return unknown();
    const auto at = static_cast<std::ptrdiff_t>(end->number);
    ends[i] = std::clamp<std::ptrdiff_t>(at < 0 ? at + size : at, i == 0 ? 0 : ends[0], size);
  }
  return object->is(Kind::Str)
             ? string(object->text.substr(ends[0], std::max<std::ptrdiff_t>(ends[1] - ends[0], 0)))
             : list({object->items.begin() + ends[0], object->items.begin() + ends[1]});
}

Object* Evaluator::item(Object* object, const Object& index) {
  object = without_none(object);
  const std::optional<std::string> name = key_name(index);
  if (object->is(Kind::Unknown)) {
    Object* any = nullptr;
    for (Object* option : object->items) any = either(any, item(option, index));
    return any != nullptr ? any : unknown();
  }
  if (dotted_name(*object) == "os.environ") return variable(index, unknown());
  if (object->is(Kind::Dict) || object->is_term()) {
    if (Object* found = name ? value_of(object->fields, *name) : nullptr) return found;
  }
  if (object->is_term())
    return term(Kind::Item, object, index.is_constant() ? constant_text(index) : "");
  if (!object->is(Kind::List) || object->is_open || !index.is(Kind::Int)) return unknown();
  const auto size = static_cast<double>(object->items.size());
  const double at = index.number < 0 ? index.number + size : index.number;
  return at >= 0 && at < size ? object->items[static_cast<std::size_t>(at)] : unknown();
}

std::optional<Evaluator::Objects> Evaluator::items_of(Object* iterable) {
  if (iterable->is_open) return std::nullopt;
  charge(iterable->items.size());
  if (iterable->is(Kind::List)) return iterable->items;
  if (!iterable->is(Kind::Dict)) return std::nullopt;
  Objects keys;
  for (const Field& field : iterable->fields)
    keys.push_back(field.name.starts_with(kOtherKey) ? unknown() : string(field.name));
  return keys;
}

Object* Evaluator::any_item(Object* iterable) {
  return iterable->is_term() ? term(Kind::Item, iterable, "") : unknown();
}

Object* Evaluator::sequence(const Node& node) {
  Arguments all = arguments_of(node.children);
  return list(std::move(all.items), all.is_open);
}

Object* Evaluator::dictionary(const Node& node) {
  Object* dict = make(Kind::Dict);
  for (std::size_t i = 0; i < node.children.size(); i += 2) {
    const Object* key = node[i] ? evaluate(node[i]) : nullptr;
    Object* value = evaluate(node[i + 1]);
    key != nullptr ? store_item(dict, *key, value, site_of(node[i + 1])) : update(dict, value);
  }
  return dict;
}

// Unknown keys may replace any that are there.
void Evaluator::update(Object* dict, Object* other) {
  if (!other->is(Kind::Dict) || other->is_open) forget(dict);
  if (other->is(Kind::Dict)) {
    for (const Field& field : Fields(other->fields)) put_field(changed(dict).fields, field);
  }
  if (dict->parent == nullptr) return;
  changed(dict->parent).fields = dict->fields;
  dict->parent->is_open = dict->is_open;
}

Object* Evaluator::comprehension(const Node& node) {
  Object* into = make(node.is(Syntax::DictComp) ? Kind::Dict : Kind::List);
  Object* const outer = std::exchange(frame_->scope, make(Kind::Scope, "", frame_->scope));
  comprehend(node, node.children.back().children, into);
  frame_->scope = outer;
  return into;
}

Evaluator::Exits Evaluator::comprehend(const Node& node, std::span<const Node> clauses,
                                       Object* into) {
  if (clauses.empty()) {
    Object* first = evaluate(node[0]);
    if (into->is(Kind::Dict)) {
      store_item(into, *first, evaluate(node[1]), {});
    } else {
      changed(into).items.push_back(first);
    }
    return kNext;
  }
  const Node& clause = clauses.front();
  const Visit visit(*this, clause);
  return loop(clause[0], evaluate(clause[1]), [&] {
    std::optional<bool> test = true;
    for (std::size_t i = 2; i < clause.children.size() && test != false; ++i) {
      const std::optional<bool> one = truth_of(*evaluate(clause[i]));
      if (one != true) test = one;
    }
    return choose(
        test, [&] { return comprehend(node, clauses.subspan(1), into); }, [] { return kNext; });
  });
}

Object* Evaluator::formatted(const Node& node) {
  std::string text;
  bool is_known = true;
  for (const Node& part : node.children) {
    const Object* value = evaluate(part.is(Syntax::Str) ? part : part[0]);
    is_known &= value->is_constant() && (part.is(Syntax::Str) || part.text.empty());
    charge(value->text.size() / sizeof(Object));
    if (is_known) text += constant_text(*value);
  }
  return is_known ? string(std::move(text)) : unknown();
}

Object* Evaluator::logical(const Node& node, std::size_t first) {
  const Visit visit(*this, node);
  Object* value = evaluate(node[first]);
  if (first + 1 == node.children.size()) return value;
  const bool is_or = node.text == "or";
  const std::optional<bool> truth = truth_of(*value);
  if (truth) return *truth == is_or ? value : logical(node, first + 1);
  Object* rest = nullptr;
  maybe([&] {
    rest = logical(node, first + 1);
    return kNext;
  });
  // `unknown and False` is false either way.
  return rest->is(Kind::Bool) && truth_of(*rest) == is_or ? rest : either(value, rest);
}

Object* Evaluator::choose_value(std::optional<bool> test, const std::function<Object*()>& yes,
                                const std::function<Object*()>& no) {
  Object* any = nullptr;
  const auto taking = [&](const std::function<Object*()>& value) -> Action {
    return [&, get = &value] {
      any = either(any, (*get)());
      return kNext;
    };
  };
  choose(test, taking(yes), taking(no));
  return any;
}

}  // namespace dryfit::script
