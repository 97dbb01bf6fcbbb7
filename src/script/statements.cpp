#include <algorithm>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {

Object* Evaluator::run_module(Source source, const std::string& name) {
  Execution::Module& module = execution_.modules.emplace_back(Execution::Module{std::move(source)});
  module.tree = parse(module.source);
  Frame frame = {.source = &module.source};
  Frame* const outer = std::exchange(frame_, &frame);
  const Visit visit(*this, module.tree);
  frame.scope = modules_[name] = make(Kind::Scope);
  bind("__name__", string(name));
  block(module.tree.children);
  frame_ = outer;
  return frame.scope;
}

Evaluator::Exits Evaluator::block(std::span<const Node> statements) {
  for (std::size_t i = 0; i < statements.size(); ++i) {
    const Exits exits = statement(statements[i]);
    if (has_stopped_) return 0;
    if (exits == kNext) continue;
    if ((exits & kNext) == 0 || i + 1 == statements.size()) return exits;
    const Visit visit(*this, statements[i]);
    return branch([&] { return block(statements.subspan(i + 1)); }, [&] { return exits & ~kNext; });
  }
  return kNext;
}

Evaluator::Exits Evaluator::statement(const Node& node) {
  const Visit visit(*this, node);
  const auto run = [&](std::size_t child) -> Action {
    return [this, &node, child] { return block(node[child].children); };
  };
  switch (node.kind) {
    case Syntax::Expr:
      evaluate(node[0]);
      break;
    case Syntax::Assign: {
      Object* value = evaluate(node.children.back());
      for (std::size_t i = 0; i + 1 < node.children.size(); ++i)
        assign(node[i], value, site_of(node.children.back()));
      break;
    }
    case Syntax::AnnAssign:
      if (node[2]) assign(node[0], evaluate(node[2]), site_of(node[2]));
      break;
    case Syntax::AugAssign: {
      Object* old = evaluate(node[0]);
      Object* operand = evaluate(node[1]);
      if (old->is(Kind::List) && node.text == "+") {
        list_method(old, "extend", {{operand}});
      } else if (old->is(Kind::Dict)) {
        dict_method(old, "update", {{operand}});
      } else {
        assign(node[0], binary(node.text, old, operand), {});
      }
      break;
    }
    case Syntax::FunctionDef:
      bind(node.text, decorate(define_function(node, node[2]), node[0]));
      break;
    case Syntax::ClassDef:
      bind(node.text, decorate(define_class(node), node[0]));
      break;
    case Syntax::Return:
      frame_->result = either(frame_->result, node[0] ? evaluate(node[0]) : none());
      return kReturn;
    case Syntax::If:
      return choose(truth_of(*evaluate(node[0])), run(1), run(2));
    case Syntax::For:
    case Syntax::While: {
      const bool is_for = node.is(Syntax::For);
      Object* subject = evaluate(node[is_for ? 1 : 0]);
      if (!is_for && truth_of(*subject) == false) return run(2)();
      const Exits exits = is_for ? loop(node[0], subject, run(2)) : loop({}, nullptr, run(1));
      const Action otherwise = run(is_for ? 3 : 2);
      if ((exits & kNext) == 0) return (exits & kReturn) | ((exits & kBreak) != 0 ? kNext : 0);
      return (exits & kReturn) | ((exits & kBreak) != 0 ? maybe(otherwise) : otherwise());
    }
    case Syntax::With:
      for (const Node& entered : node[0].children) {
        Object* value = evaluate(entered[0]);
        if (entered[1]) assign(entered[1], value->is_term() ? value : unknown(), {});
      }
      return run(1)();
    case Syntax::Try:
      return try_statement(node);
    case Syntax::Match:
      return match_cases(evaluate(node[0]), std::span(node.children).subspan(1));
    // The script is taken to work, so a check that seems to fail for sure was misjudged.
    case Syntax::Raise:
      return undecided_ == 0 ? kNext : 0;
    case Syntax::Import:
    case Syntax::ImportFrom:
      import(node);
      break;
    case Syntax::Global:
    case Syntax::Nonlocal:
      for (const Node& name : node.children) {
        Object* scope = frame_->scope;
        while (scope->parent != nullptr && (node.is(Syntax::Global) || scope == frame_->scope ||
                                            find_field(scope->fields, name.text) == nullptr))
          scope = scope->parent;
        frame_->outer_names[name.text] = scope;
      }
      break;
    case Syntax::Delete:
      for (const Node& target : node.children) remove(target);
      break;
    case Syntax::Break:
      return kBreak;
    case Syntax::Continue:
      return kContinue;
    default:
      break;
  }
  return kNext;
}

Evaluator::Exits Evaluator::choose(std::optional<bool> test, const Action& yes, const Action& no) {
  return !test ? branch(yes, no) : *test ? yes() : no();
}

// `iterable` is null for `while`. The result has kNext if the items may run out.
Evaluator::Exits Evaluator::loop(const Node& target, Object* iterable, const Action& body) {
  constexpr std::size_t kMostRounds = 64;
  const std::optional<Objects> items = iterable != nullptr ? items_of(iterable) : std::nullopt;
  Exits all = 0;
  if (!items || items->size() * rounds_ > kMostRounds) {
    repeat([&] {
      if (target) assign(target, any_item(iterable), {});
      const Exits exits = body();
      all |= exits;
      return exits;
    });
    return (all & (kReturn | kBreak)) | kNext;
  }
  const std::size_t outer = std::exchange(rounds_, rounds_ * items->size());
  bool goes_on = true;
  for (auto one = items->begin(); one != items->end() && goes_on; ++one) {
    const Action round = [&] {
      assign(target, *one, {});
      const Exits exits = body();
      goes_on = (exits & (kNext | kContinue)) != 0;
      return exits;
    };
    all |= (all & (kReturn | kBreak)) != 0 ? maybe(round) : round();
  }
  rounds_ = outer;
  return (all & (kReturn | kBreak)) | (goes_on ? kNext : 0);
}

// The body's steps are taken to succeed. Its variables may be as any handler leaves them.
Evaluator::Exits Evaluator::try_statement(const Node& node) {
  const Outcome body = try_out([&] {
    const Exits exits = block(node[0].children);
    return exits == kNext ? block(node[2].children) : exits;
  });
  execution_.branches[body.branch].is_taken = true;
  ++undecided_;
  const Outcome handled = try_out([&] {
    join({kNext, body.states, body.branch}, {kNext, {}, body.branch});  // it may fail anywhere
    Outcome any = {0, {}, body.branch};
    for (const Node& handler : node[1].children) {
      const Outcome own = try_out([&] {
        if (!handler.text.empty()) bind(handler.text, unknown());
        return block(handler[1].children);
      });
      any = try_out([&] { return join(any, own); });
    }
    return join(any, {0, {}, body.branch});
  });
  --undecided_;
  const Exits exits = join(body, handled);
  const Exits last = block(node[3].children);
  return last == kNext ? exits : last;
}

Evaluator::Exits Evaluator::match_cases(Object* subject, std::span<const Node> cases) {
  if (cases.empty()) return kNext;
  const Node& first = cases.front();
  const Visit visit(*this, first);
  std::optional<bool> test = matches(subject, first[0]);
  if (first[1] && test != false) {
    const std::optional<bool> guard = truth_of(*evaluate(first[1]));
    if (guard != true) test = guard;
  }
  return choose(
      test, [&] { return block(first[2].children); },
      [&] { return match_cases(subject, cases.subspan(1)); });
}

std::optional<bool> Evaluator::matches(Object* subject, const Node& pattern) {
  if (pattern.is(Syntax::MatchValue)) return are_equal(*subject, *evaluate(pattern[0]));
  if (pattern.is(Syntax::MatchAs) || pattern.is(Syntax::MatchStar)) bind(pattern.text, subject);
  if (pattern.is(Syntax::MatchAs)) return pattern[0] ? matches(subject, pattern[0]) : true;
  const bool is_choice = pattern.is(Syntax::MatchOr);
  std::optional<bool> any = false;
  for (const Node& part : pattern.children) {
    const std::optional<bool> one = matches(is_choice ? subject : unknown(), part);
    if (any != true && one != false) any = one;
  }
  return is_choice ? any : std::nullopt;
}

Object* Evaluator::module_named(const std::string& name) {
  if (const auto known = modules_.find(name); known != modules_.end()) return known->second;
  std::optional<Source> source = surroundings_.module ? surroundings_.module(name) : std::nullopt;
  return modules_[name] = source ? run_module(std::move(*source), name) : make(Kind::Import, name);
}

void Evaluator::import(const Node& node) {
  for (const Node& alias : node.children) {
    const bool is_from = node.is(Syntax::ImportFrom);
    Object* module = module_named(is_from ? node.text : alias.text);
    const std::string top = alias.text.substr(0, alias.text.find('.'));
    if (alias.text == "*") {
      for (const Field& field : Fields(module->fields)) {
        if (!field.name.starts_with('_')) bind(field.name, field.value, field.site);
      }
    } else if (is_from) {
      bind(alias[0] ? alias[0].text : alias.text, attribute(module, alias.text));
    } else {
      bind(alias[0] ? alias[0].text : top, alias[0] ? module : module_named(top));
    }
  }
}

void Evaluator::bind(const std::string& name, Object* value, Site site) {
  const auto outer = frame_->outer_names.find(name);
  Object* scope = outer == frame_->outer_names.end() ? frame_->scope : outer->second;
  put_field(changed(scope).fields, {name, value, site});
}

void Evaluator::assign(const Node& target, Object* value, Site site) {
  if (target.is(Syntax::Name)) return bind(target.text, value, site);
  if (target.is(Syntax::Attribute))
    return store_attribute(evaluate(target[0]), {target.text, value, site});
  if (target.is(Syntax::Subscript)) {
    Object* object = evaluate(target[0]);
    return store_item(object, *evaluate(target[1]), value, site);
  }
  if (target.is(Syntax::Starred)) return assign(target[0], unknown(), {});
  bool is_counted = true;  // until a starred name takes any number
  for (std::size_t i = 0; i < target.children.size(); ++i) {
    is_counted &= !target[i].is(Syntax::Starred);
    assign(target[i], is_counted ? item(value, *number(static_cast<double>(i))) : unknown(), {});
  }
}

void Evaluator::store_attribute(Object* object, Field field) {
  if (object->is(Kind::Unknown)) {
    for (Object* option : object->items) {
      maybe([&] {
        store_attribute(option, field);
        return kNext;
      });
    }
    return;
  }
  if (object->is_constant()) return;
  const bool extends = object->is(Kind::Instance) && !object->items.empty();
  if (object->is_term() || extends)
    execution_.steps.push_back({extends ? object->items[0] : object, field, here_, branch_});
  put_field(changed(object).fields, std::move(field));
}

void Evaluator::store_item(Object* object, const Object& index, Object* value, Site site) {
  const std::optional<std::string> name = key_name(index);
  if (object->is_term()) {
    store_attribute(object, {name.value_or("[]"), value, site});
  } else if (object->is(Kind::Dict)) {
    Object* entry = name ? record(Kind::Dict, {{*name, value, site}}) : unknown();
    update(object, entry);
  } else if (object->is(Kind::List)) {
    changed(object).items.push_back(value);
    object->is_open = true;
  }
}

void Evaluator::remove(const Node& target) {
  if (!target.is(Syntax::Subscript)) return;
  Object* object = evaluate(target[0]);
  if (object->is(Kind::Dict)) dict_method(object, "pop", {{evaluate(target[1])}});
  if (object->is(Kind::List)) changed(object).is_open = true;
}

}  // namespace dryfit::script
