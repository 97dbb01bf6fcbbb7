// The objects, and how they are kept apart and joined again where a test cannot be decided.

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

constexpr std::size_t kMostWork = 400'000;
constexpr int kDeepestRecursion = 600;
constexpr int kLongestTerm = 64;
constexpr std::size_t kMostOptions = 8;

}  // namespace

bool Execution::is_sure_with(const Step& step, const Step& other) const {
  std::size_t own = step.branch;
  while (branches[own].is_taken) own = branches[own].parent;
  std::size_t around = other.branch;
  while (around > own) around = branches[around].parent;
  return around == own;
}

std::shared_ptr<const Execution> follow(Source source, const Surroundings& surroundings) {
  auto execution = std::make_shared<Execution>();
  Evaluator(*execution, surroundings).run_module(std::move(source), "__main__");
  return execution;
}

Evaluator::Visit::Visit(Evaluator& evaluator, const Node& node)
    : evaluator_(evaluator), outer_(std::exchange(evaluator.here_, evaluator.site_of(node))) {
  evaluator.charge(++evaluator.depth_ > kDeepestRecursion ? kMostWork : 1);
}

Evaluator::Visit::~Visit() {
  evaluator_.here_ = outer_;
  --evaluator_.depth_;
}

void Evaluator::charge(std::size_t work) {
  work_ += work;
  if (work_ <= kMostWork) return;
  throw Error("{} takes too many steps to follow. Give its settings as flags, or use `dryfit run`.",
              printable(execution_.modules.front().source.path));
}

Object* Evaluator::make(Kind kind, std::string text, Object* parent) {
  constexpr std::size_t kBytesInAStep = 64;
  charge(1 + text.size() / kBytesInAStep);
  // Whatever reads a term walks all of it, so a long one forgets how it began.
  int length = 0;
  for (const Object* part = parent; part != nullptr && part->is_term(); part = part->parent)
    ++length;
  if (length > kLongestTerm) parent = unknown();
  Object& object = execution_.objects.emplace_back(Object{kind, here_, std::move(text)});
  object.parent = parent;
  object.serial = execution_.objects.size() - 1;
  return &object;
}

Object* Evaluator::number(double value, Kind kind) {
  constexpr double kLargestExact = 0x1p53;
  if (!std::isfinite(value) || (kind == Kind::Int && std::abs(value) >= kLargestExact))
    return unknown();
  Object* object = make(kind);
  object->number = value;
  return object;
}

Object* Evaluator::boolean(std::optional<bool> value) {
  return value ? number(*value ? 1 : 0, Kind::Bool) : unknown();
}

Object* Evaluator::list(Objects items, bool is_open) {
  charge(items.size());
  Object* object = make(Kind::List);
  object->items = std::move(items);
  object->is_open = is_open;
  return object;
}

Object* Evaluator::record(Kind kind, Fields fields, bool is_open) {
  charge(fields.size());
  Object* object = make(kind);
  object->fields = std::move(fields);
  object->is_open = is_open;
  return object;
}

Object& Evaluator::changed(Object* object) {
  constexpr std::size_t kFieldsInAStep = 32;
  const std::size_t size = object->items.size() + object->fields.size();
  charge(size / kFieldsInAStep);
  // A term stands for something that was there before it was first named.
  const bool is_named = object->is_term() && !object->is(Kind::Call);
  if (!journals_.empty() && (is_named || object->serial < journals_.back().first_new) &&
      !journals_.back().before.contains(object->serial))
    journals_.back().before[object->serial] = {object->items, object->fields, object->is_open};
  return *object;
}

void Evaluator::forget(Object* object) {
  for (Field& field : changed(object).fields) field.value = unknown();
  object->is_open = true;
}

Object* Evaluator::either(Object* one, Object* other) {
  if (one == nullptr || one == other) return other;
  if (one->kind == other->kind && !one->is(Kind::Unknown) && are_equal(*one, *other) == true)
    return one;
  // As from `try: from new import X`, `except ImportError: from old import X`.
  if (!dotted_name(*one).empty() && !dotted_name(*other).empty() &&
      last_name(*one) == last_name(*other))
    return one;
  Object* any = unknown();
  for (Object* side : {one, other}) {
    const bool has_options = side->is(Kind::Unknown) && !side->items.empty();
    for (Object* option : has_options ? side->items : Objects{side}) {
      if (std::ranges::count(any->items, option) == 0) any->items.push_back(option);
    }
  }
  if (any->items.size() > kMostOptions) {
    any->items.resize(kMostOptions - 1);
    any->items.push_back(unknown());
  }
  return any;
}

// Runs the action in a branch of its own, and undoes it. Returns what it had made of the objects.
Evaluator::Outcome Evaluator::try_out(const Action& action) {
  execution_.branches.push_back({branch_});
  const std::size_t outer = std::exchange(branch_, execution_.branches.size() - 1);
  journals_.push_back({execution_.objects.size()});
  Exits exits = action();
  if (std::exchange(has_stopped_, false)) exits = 0;
  States states = std::move(journals_.back().before);
  journals_.pop_back();
  const std::size_t own = std::exchange(branch_, outer);
  for (auto& [serial, state] : states) {
    Object& object = execution_.objects[serial];
    std::swap(object.items, state.items);
    std::swap(object.fields, state.fields);
    std::swap(object.is_open, state.is_open);
  }
  return {exits, std::move(states), own};
}

// A variable that only one way binds cannot be read after the other, so it keeps its value.
Evaluator::State Evaluator::merged(const State& one, const State& other, bool is_scope) {
  State both = {one.items.size() >= other.items.size() ? one.items : other.items, one.fields,
                one.is_open || other.is_open || one.items != other.items};
  std::vector<bool> is_shared(one.fields.size());
  for (std::size_t i = 0; i < other.fields.size(); ++i) {
    const Field& field = other.fields[i];
    const bool is_in_place = i < one.fields.size() && one.fields[i].name == field.name;
    const Field* same = is_in_place ? &one.fields[i] : find_field(one.fields, field.name);
    if (same == nullptr) {
      both.fields.push_back(is_scope ? field : Field{field.name, either(field.value, unknown())});
      continue;
    }
    const std::size_t at = same - one.fields.data();
    is_shared[at] = true;
    both.fields[at].value = either(same->value, field.value);
    if (same->site != field.site) both.fields[at].site = {};
  }
  for (std::size_t i = 0; i < one.fields.size() && !is_scope; ++i) {
    if (!is_shared[i]) both.fields[i].value = either(one.fields[i].value, unknown());
  }
  return both;
}

Evaluator::Exits Evaluator::branch(const Action& one, const Action& other) {
  ++undecided_;
  const Outcome first = try_out(one);
  const Outcome second = try_out(other);
  --undecided_;
  return join(first, second);
}

Evaluator::Exits Evaluator::join(const Outcome& one, const Outcome& other) {
  const Exits exits = one.exits;
  const Exits other_exits = other.exits;
  const States& states = one.states;
  const States& other_states = other.states;
  execution_.branches[one.branch].is_taken |= other_exits == 0;
  execution_.branches[other.branch].is_taken |= exits == 0;

  States touched = states;
  touched.insert(other_states.begin(), other_states.end());
  for (const auto& entry : touched) {
    Object& object = changed(&execution_.objects[entry.first]);
    const State before = {object.items, object.fields, object.is_open};
    const auto state_in = [&](const States& all) -> const State& {
      return all.contains(entry.first) ? all.at(entry.first) : before;
    };
    // A function's own variables end with it.
    const Exits ends = &object == frame_->scope ? kReturn : 0;
    State after = (exits & ~ends) == 0 ? state_in(other_states)
                  : (other_exits & ~ends) == 0
                      ? state_in(states)
                      : merged(state_in(states), state_in(other_states), object.is(Kind::Scope));
    object.items = std::move(after.items);
    object.fields = std::move(after.fields);
    object.is_open = after.is_open;
  }
  return exits | other_exits;
}

Evaluator::Exits Evaluator::maybe(const Action& action) {
  return branch(action, [] { return kNext; });
}

// The first round makes unknown whatever the rounds change, and the second lists the steps.
void Evaluator::repeat(const Action& body) {
  const std::size_t steps = execution_.steps.size();
  maybe(body);
  const std::size_t repeated = execution_.steps.size();
  maybe(body);
  const auto first = execution_.steps.begin();
  const auto is_listed_again = [&](const Step& step) {
    return std::ranges::any_of(first + static_cast<std::ptrdiff_t>(repeated),
                               execution_.steps.end(),
                               [&](const Step& again) { return again.site == step.site; });
  };
  charge((repeated - steps) * (repeated - steps) / kMostOptions / kMostOptions);
  const auto end = first + static_cast<std::ptrdiff_t>(repeated);
  execution_.steps.erase(
      std::remove_if(first + static_cast<std::ptrdiff_t>(steps), end, is_listed_again), end);
}

Evaluator::Exits Evaluator::stop() {
  has_stopped_ = true;
  return 0;
}

}  // namespace dryfit::script
