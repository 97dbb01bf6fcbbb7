#include "program/interpreter.h"

#include <algorithm>

#include "core/text.h"
#include "program/builtins.h"
#include "sim/alike_rounds.h"

namespace dryfit::program {
namespace {

using nlohmann::json;

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr std::int64_t kMostSteps = 20'000;  // or each endless loop would take a minute
#else
// A hybrid model's scan of 131,072 tokens, in chunks, takes a few million steps a pass.
constexpr std::int64_t kMostSteps = 40'000'000;
#endif
constexpr std::int64_t kMostGathered = 1 << 20;
constexpr int kDeepestCall = 32;

// A statement's own fault, which already says where it arose.
class Fault : public Error {
 public:
  using Error::Error;
};

const json* member_of(const json* object, std::string_view key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  const auto found = object->find(key);
  return found != object->end() ? &*found : nullptr;
}

// ".text_config.head_dim" as the user's file has it.
std::string without_roots(std::string_view text) {
  std::string plain;
  for (const char letter : text) {
    const bool starts_path =
        plain.empty() || std::string_view(" ([").find(plain.back()) != std::string_view::npos;
    if (letter != '.' || !starts_path) plain += letter;
  }
  return printable(plain);
}

}  // namespace

// No config.json has binary data.
json unknown_value() { return json::binary({}); }

Value value_of(const json& data) {
  if (data.is_number_integer()) return data.get<std::int64_t>();
  if (data.is_boolean()) return data.get<bool>();
  if (data.is_number()) return data.get<double>();
  if (data.is_string()) return std::string_view(data.get_ref<const std::string&>());
  if (data.is_null() || data.is_binary()) return {};
  if (std::ssize(data) > kLongestList) throw_too_large();
  sim::List items;
  items.reserve(data.size());
  for (auto at = data.begin(); at != data.end(); ++at)
    items.push_back(data.is_object() ? Value(std::string_view(at.key())) : value_of(*at));
  return items;
}

Interpreter::Interpreter(Machine& machine, const Function& function, const json& config)
    : machine_(machine),
      registers_(function.registers),
      function_(function),
      config_(config),
      depth_(machine.depth, machine.depth + 1) {
  if (machine.depth > kDeepestCall) throw Error("its modules are nested too deeply");
}

void Interpreter::run(const Statements& statements) {
  for (const Statement& statement : statements) {
    if (has_returned_) return;
    try {
      step(statement);
    } catch (const OutsideGuards&) {
      throw;
    } catch (const Fault&) {
      throw;
    } catch (const Error& error) {
      throw Fault("the {} model cannot be planned: {} (at `{}`).", machine_.program.model_type,
                  error.what(), without_roots(statement.text));
    }
  }
}

void Interpreter::step(const Statement& statement) {
  take_steps(1);
  switch (statement.kind) {
    case Statement::Kind::Operator:
      return operate(statement);
    case Statement::Kind::Delete:
      for (std::size_t i = 0; i < statement.targets.size(); ++i) assign(statement, i, {});
      return;
    case Statement::Kind::When:
      return choose(statement);
    case Statement::Kind::Each:
      return repeat(statement);
    case Statement::Kind::Refuse:
      refuse("a config like this one");
    default:
      if (!measure(statement)) execute(statement);
  }
}

void Interpreter::choose(const Statement& when) {
  const Value value = evaluate(when.subject);
  for (const Arm& arm : when.arms) {
    for (const Value& outcome : arm.outcomes) {
      const auto* truth = outcome.as<bool>();
      if (truth != nullptr ? *truth == is_true(value) : are_equal(value, outcome))
        return run(arm.body);
    }
  }
  refuse(fmt::format("the case that `{}` is {}", without_roots(when.text), shown(value)));
}

void Interpreter::repeat(const Statement& each) {
  const std::int64_t count = evaluate(each.subject).integer();
  const auto round = [&](std::int64_t index, std::int64_t stands_for) {
    take_steps(stands_for);
    const sim::Scoped rounds(stands_for_, stands_for);
    assign(each, 0, index);
    run(each.arms.front().body);
  };
  if (each.has_alike_rounds) return sim::run_alike_rounds(count, round);
  for (std::int64_t index = 0; index < count && !has_returned_; ++index) round(index, 1);
}

void Interpreter::gather(const Statement& statement) {
  const Value item = argument(statement, 0);
  if (statement.targets.empty() || statement.targets[0] == Statement::kUnused) misplaced(statement);
  Value& held = registers_[statement.targets[0]];
  if (held.as<sim::List>() == nullptr) held = sim::List();
  auto& list = std::get<sim::List>(held);
  if (std::ssize(list) + stands_for_ > kMostGathered) throw Error("a loop has too many rounds");
  list.emplace_back(item.tensor());
  // The rounds that are left out have no graph.
  if (stands_for_ > 1) list.insert(list.end(), stands_for_ - 1, sim::detach(item.tensor()));
}

void Interpreter::take_steps(std::int64_t count) {
  if (count > kMostSteps - machine_.steps) throw Error("it takes too many steps");
  machine_.steps += count;
}

void Interpreter::operate(const Statement& statement) {
  if (!statement.binding) throw Error("{}", statement.fault);
  sim::List given = evaluate_all(statement.arguments);
  Value result = statement.binding->call(given);
  if (!statement.unpacks)
    return statement.targets.empty() ? void() : assign(statement, 0, std::move(result));
  const sim::List& parts = result.list();
  if (parts.size() != statement.targets.size())
    refuse(fmt::format("the case that `{}` gives {} tensors", statement.name, parts.size()));
  for (std::size_t i = 0; i < parts.size(); ++i) assign(statement, i, parts[i]);
}

bool Interpreter::measure(const Statement& statement) {
  if (statement.kind != Statement::Kind::Instruction) return false;
  const std::string_view what = statement.name;
  if (what != "shape" && what != "dtype" && what != "present" && what != "requires_grad")
    return false;
  const Value operand = argument(statement, 0);
  if (what == "shape") {
    const Shape& shape = operand.tensor().shape();
    if (shape.rank() != std::ssize(statement.targets)) throw Error("a tensor has another rank");
    for (int dim = 0; dim < shape.rank(); ++dim) assign(statement, dim, shape[dim]);
  } else if (what == "dtype") {
    assign(statement, 0, operand.tensor().dtype());
  } else {
    assign(statement, 0, what == "present" ? !operand.is_none() : operand.tensor().requires_grad());
  }
  return true;
}

void Interpreter::assign(const Statement& statement, std::size_t place, Value value) {
  if (place >= statement.targets.size()) throw Error("a result has no register");
  const int slot = statement.targets[place];
  if (slot != Statement::kUnused) registers_[slot] = std::move(value);
}

Value Interpreter::argument(const Statement& statement, std::size_t place) {
  if (place >= statement.arguments.operands.size()) throw Error("an argument is missing");
  return evaluate(statement.arguments.operands[place]);
}

sim::List Interpreter::evaluate_all(const Expression& arguments) {
  sim::List values;
  values.reserve(arguments.operands.size());
  for (const Expression& operand : arguments.operands) values.push_back(evaluate(operand));
  return values;
}

Value Interpreter::evaluate(const Expression& expression) {
  using Part = Expression::Kind;
  if (expression.kind == Part::Register) return registers_[expression.slot];
  if (expression.kind == Part::Constant) return expression.constant;
  if (expression.root == Expression::Root::Module) return module_value(expression);
  if (expression.root == Expression::Root::Config) {
    if (const json* found = locate(expression)) return value_of(*found);
    if (expression.kind != Part::Item) return {};
  }
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.kind) {
    case Part::Job:
      return job_value(expression.name);
    case Part::Item:
      return item_of(evaluate(operands[0]), evaluate(operands[1]));
    case Part::List:
      return evaluate_all(expression);
    case Part::Dict:
      return sim::List(expression.keywords.begin(), expression.keywords.end());
    case Part::Arithmetic:
      return arithmetic(expression.name, evaluate(operands[0]), evaluate(operands[1]));
    case Part::Builtin:
      return builtin(expression);
    case Part::Slice: {
      const auto end = [&](std::size_t place) -> std::optional<std::int64_t> {
        const Value value = evaluate(operands[place]);
        return value.is_none() ? std::nullopt : std::optional(value.integer());
      };
      return sim::Slice{end(0), end(1), end(2).value_or(1)};
    }
    default:
      throw Error("'{}' is not a key of the config", expression.name);
  }
}

const json* Interpreter::locate(const Expression& path) {
  using Part = Expression::Kind;
  if (path.kind == Part::Builtin && path.name == "layer") return of_layer(path);
  if (path.kind == Part::Builtin && path.name == "get") {
    const json* found = locate(path.operands[0]);
    return found != nullptr ? found : locate(path.operands[1]);
  }
  if (path.kind == Part::Root) return path.root == Expression::Root::Config ? &config_ : nullptr;
  if (path.kind != Part::Member && path.kind != Part::Item) return nullptr;
  const json* outer = locate(path.operands[0]);
  if (outer == nullptr || path.kind == Part::Member) {
    const json* found = member_of(outer, path.name);
    if (found != nullptr && found->is_binary())
      refuse(fmt::format("how this config gives `{}`", path.name));
    return found;
  }
  const Value key = evaluate(path.operands[1]);
  if (key.as<std::string_view>() != nullptr) return member_of(outer, key.text());
  const auto* place = key.as<std::int64_t>();
  if (place == nullptr || !outer->is_array()) return nullptr;
  const std::int64_t at = *place + (*place < 0 ? std::ssize(*outer) : 0);
  return at >= 0 && at < std::ssize(*outer) ? &(*outer)[at] : nullptr;
}

// layer(overrides, index, key, usual), as in PreTrainedConfig.per_layer_config.
const json* Interpreter::of_layer(const Expression& call) {
  const json* layers = locate(call.operands[0]);
  const std::int64_t at = evaluate(call.operands[1]).integer();
  const bool is_listed =
      layers != nullptr && layers->is_array() && at >= 0 && at < std::ssize(*layers);
  const json* own =
      member_of(is_listed ? &(*layers)[at] : nullptr, evaluate(call.operands[2]).text());
  return own != nullptr ? own : locate(call.operands[3]);
}

Value Interpreter::builtin(const Expression& call) {
  if (call.builtin->run != nullptr) return call.builtin->run(evaluate_all(call));
  const std::string_view name = call.name;
  if (name == "get" || name == "layer") {
    const json* found = locate(call);
    return found != nullptr ? value_of(*found) : evaluate(call.operands.back());
  }
  if (call.operands.empty()) throw Error("{} is not a value", name);
  const json* found = locate(call.operands[0]);
  if (name == "has") return found != nullptr;
  if (name == "is_dict") return found != nullptr && found->is_object();
  if (name == "none")
    return found != nullptr ? found->is_null() : evaluate(call.operands[0]).is_none();
  if (name == "is_list")
    return found != nullptr ? found->is_array()
                            : evaluate(call.operands[0]).as<sim::List>() != nullptr;
  if (name == "lower") {
    Value text = evaluate(call.operands[0]);
    if (to_lower(text.text()) != text.text())
      refuse(fmt::format("the capitals in {}", shown(text)));
    return text;
  }
  throw Error("{} is not a value", name);
}

Value Interpreter::job_value(std::string_view name) const {
  throw Error("a job has no '{}' here", name);
}

Value Interpreter::module_value(const Expression& /*path*/) {
  throw Error("there is no module here");
}

void Interpreter::refuse(const std::string& condition) const {
  throw OutsideGuards("the {} model was not recorded for {}.", machine_.program.model_type,
                      condition);
}

void Interpreter::misplaced(const Statement& /*statement*/) {
  throw Error("the statement does not belong here");
}

}  // namespace dryfit::program
