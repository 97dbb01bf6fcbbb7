// The script's own functions and classes, and the record of what it calls in libraries.

#include <algorithm>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

const Node& parameters_of(const Node& function) {
  return function[function.is(Node::Kind::Lambda) ? 0 : 2];
}

// A base, however far up, that is not the script's own. Mixins come first, so it is the last.
Object* library_base(const Object& type) {
  for (auto base = type.items.rbegin(); base != type.items.rend(); ++base) {
    if ((*base)->is_term() && !is_among(last_name(**base), "object ABC Generic")) return *base;
    if ((*base)->is(Object::Kind::Class) && (*base)->parent != nullptr) return (*base)->parent;
  }
  return nullptr;
}

}  // namespace

Object* Evaluator::define_function(const Node& node, const Node& parameters) {
  Object* function = make(Kind::Function, "", frame_->scope);
  function->site = site_of(node);
  // A method does not see its class's names.
  if (frame_->scope->is(Kind::Class)) function->subclass = frame_->scope;
  if (frame_->scope->is(Kind::Class)) function->parent = frame_->scope->parent;
  for (const Node& parameter : parameters.children) {
    if (parameter[1])
      function->keywords.push_back({parameter.text, evaluate(parameter[1]), site_of(parameter[1])});
  }
  return function;
}

// Once it is defined, a class's `parent` is its library base, and `keywords` are the fields that it
// annotates, each with its annotation as the site.
Object* Evaluator::define_class(const Node& node) {
  Object* type = make(Kind::Class, node.text, frame_->scope);
  type->items = arguments_of(node[2].children).items;
  Object* const outer = std::exchange(frame_->scope, type);
  block(node[3].children);
  frame_->scope = outer;
  type->parent = library_base(*type);
  for (const Object* base : type->items) {
    if (!base->is(Kind::Class)) continue;
    charge(base->keywords.size());
    for (const Field& field : base->keywords) put_field(type->keywords, field);
  }
  for (const Node& line : node[3].children) {
    if (line.is(Syntax::AnnAssign))
      put_field(type->keywords, {line[0].text, type, site_of(line[1])});
  }
  return type;
}

// A library's decorator is taken to leave the function as it is.
Object* Evaluator::decorate(Object* defined, const Node& decorators) {
  for (auto node = decorators.children.rbegin(); node != decorators.children.rend(); ++node) {
    Object* decorator = evaluate(*node);
    if (decorator->is(Kind::Function)) {
      defined = call(decorator, {{defined}});
    } else if (is_among(last_name(*decorator),
                        "staticmethod classmethod property cached_property")) {
      defined->text = last_name(*decorator);
    }
  }
  return defined;
}

Evaluator::Arguments Evaluator::arguments_of(std::span<const Node> nodes) {
  Arguments all;
  for (const Node& node : nodes) {
    if (node.is(Syntax::Starred)) {
      const std::optional<Objects> items = items_of(evaluate(node[0]));
      if (items) all.items.insert(all.items.end(), items->begin(), items->end());
      all.is_open |= !items;
    } else if (!node.is(Syntax::Keyword)) {
      all.items.push_back(evaluate(node));
    } else if (!node.text.empty()) {
      all.keywords.push_back({node.text, evaluate(node[0]), site_of(node[0])});
    } else {
      const Object* dict = evaluate(node[0]);
      charge(dict->fields.size());
      if (dict->is(Kind::Dict))
        all.keywords.insert(all.keywords.end(), dict->fields.begin(), dict->fields.end());
      all.is_open |= !dict->is(Kind::Dict) || dict->is_open;
    }
  }
  return all;
}

Object* Evaluator::call(Object* function, Arguments arguments) {
  const Visit visit(*this, *here_.node);
  Object* self = function->parent;
  switch (function->kind) {
    case Kind::Function:
      return call_function(function, arguments);
    case Kind::Class:
      return instantiate(function, std::move(arguments));
    case Kind::Instance:
      return function->text == "super"
                 ? unknown()
                 : call(attribute(function, "__call__"), std::move(arguments));
    case Kind::Bound:
      charge(function->items.size() + function->keywords.size());
      arguments.items.insert(arguments.items.begin(), function->items.begin(),
                             function->items.end());
      for (const Field& keyword : function->keywords) {
        if (find_field(arguments.keywords, keyword.name) == nullptr)
          arguments.keywords.push_back(keyword);
      }
      arguments.is_open |= function->is_open;
      return call(self, std::move(arguments));
    case Kind::Method:
      return self->is(Kind::Str)      ? string_method(self->text, function->text, arguments)
             : self->is(Kind::List)   ? list_method(self, function->text, arguments)
             : self->is(Kind::Dict)   ? dict_method(self, function->text, arguments)
             : self->is(Kind::Parser) ? parser_method(self, function->text, arguments)
                                      : construct_base(self->items[0], std::move(arguments));
    default:
      break;
  }
  if (function->is(Kind::Unknown) && !function->items.empty()) {
    Object* any = nullptr;
    for (Object* option : function->items) {
      maybe([&] {
        any = either(any, call(option, arguments));
        return kNext;
      });
    }
    return any;
  }
  const std::string dotted = dotted_name(*function);
  Object* known = dotted.empty() ? nullptr : call_builtin(dotted, arguments);
  if (known == nullptr && !dotted.empty()) known = call_known(dotted, arguments);
  return known != nullptr ? known : call_library(function, std::move(arguments));
}

Object* Evaluator::call_function(Object* function, const Arguments& arguments) {
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) {
    if (frame->function == function) return unknown();
  }
  Frame frame = {.scope = make(Kind::Scope, "", function->parent),
                 .source = function->site.source,
                 .function = function,
                 .self = arguments.get(0),
                 .caller = frame_};
  Frame* const outer = std::exchange(frame_, &frame);
  bind_parameters(*function, arguments);
  const Node& node = *function->site.node;
  if (node.is(Syntax::Lambda)) {
    frame.result = evaluate(node[1]);
  } else if (const Exits exits = block(node[4].children); exits == 0) {
    stop();
  } else if ((exits & kNext) != 0) {
    frame.result = either(frame.result, none());
  }
  frame_ = outer;
  return frame.yields || frame.result == nullptr ? unknown() : frame.result;
}

void Evaluator::bind_parameters(const Object& function, const Arguments& arguments) {
  Fields keywords = arguments.keywords;
  auto next = arguments.items.begin();
  for (const Node& parameter : parameters_of(*function.site.node).children) {
    const std::string& name = parameter.text;
    if (name.starts_with("**")) {
      bind(name.substr(2), record(Kind::Dict, keywords, arguments.is_open));
    } else if (name.starts_with('*')) {
      bind(name.substr(1), list({next, arguments.items.end()}));
      next = arguments.items.end();
    } else if (name == "/") {
      continue;
    } else if (next != arguments.items.end()) {
      bind(name, *next++);
    } else if (const Field* given = find_field(keywords, name)) {
      bind(name, given->value, given->site);
      std::erase_if(keywords, [&](const Field& keyword) { return keyword.name == name; });
    } else {
      Object* usual = arguments.is_open ? nullptr : value_of(function.keywords, name);
      bind(name, usual != nullptr ? usual : unknown());
    }
  }
}

// A class with annotated fields and no __init__ is taken for a dataclass.
Object* Evaluator::instantiate(Object* type, Arguments arguments) {
  Object* instance = make(Kind::Instance, "", type);
  if (member(type, "__init__") != nullptr) {
    call(attribute(instance, "__init__"), std::move(arguments));
    return instance;
  }
  Fields own;
  for (std::size_t i = 0; i < type->keywords.size(); ++i) {
    const std::string& name = type->keywords[i].name;
    const Field* keyword = find_field(arguments.keywords, name);
    Object* value = arguments.get(i, name);
    if (value == nullptr && !arguments.is_open) value = member(type, name);
    own.push_back(
        {name, value != nullptr ? value : unknown(), keyword != nullptr ? keyword->site : Site()});
  }
  instance->fields = own;
  if (type->parent != nullptr) {
    for (Field& field : own) put_field(arguments.keywords, std::move(field));
    construct_base(instance, std::move(arguments));
  }
  if (member(type, "__post_init__") != nullptr) call(attribute(instance, "__post_init__"), {});
  return instance;
}

Object* Evaluator::construct_base(Object* instance, Arguments arguments) {
  Object* type = instance->is(Kind::Instance) ? instance->parent : nullptr;
  if (type != nullptr && type->parent != nullptr) {
    Object* base = call_library(type->parent, std::move(arguments), type);
    changed(instance).items = {base};
  }
  return none();
}

Object* Evaluator::call_library(Object* function, Arguments arguments, Object* subclass) {
  // A library sees a dict or a list as it is now.
  const auto frozen = [&](Object* value) {
    if (!value->is(Kind::Dict) && !value->is(Kind::List)) return value;
    Object* copy = value->is(Kind::Dict) ? record(Kind::Dict, value->fields, value->is_open)
                                         : list(value->items, value->is_open);
    copy->site = value->site;
    copy->flag = value->flag;
    return copy;
  };
  Object* result = make(Kind::Call, "", function);
  for (Object* value : arguments.items) result->items.push_back(frozen(value));
  result->keywords = std::move(arguments.keywords);
  for (auto& keyword : result->keywords) keyword.value = frozen(keyword.value);
  result->is_open = arguments.is_open;
  result->subclass = subclass;
  execution_.steps.push_back({result, {}, here_, branch_});

  // What prepares the samples says how long they are.
  const bool maps = is_among(last_name(*function), "map set_transform with_transform");
  for (Object* prepares : {maps ? arguments.get(0, "function") : nullptr,
                           value_of(arguments.keywords, "data_collator"),
                           value_of(arguments.keywords, "collate_fn")}) {
    if (prepares == nullptr || prepares->is_term() || prepares->is_constant()) continue;
    const Object* more = value_of(arguments.keywords, "fn_kwargs");
    maybe([&] {
      call(prepares, {{unknown()}, more != nullptr ? more->fields : Fields()});
      return kNext;
    });
  }
  return result;
}

}  // namespace dryfit::script
