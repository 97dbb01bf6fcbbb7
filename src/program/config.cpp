// A config class's own code is in the program. What all classes inherit from PreTrainedConfig is
// here.

#include <algorithm>
#include <charconv>

#include "program/builtins.h"
#include "program/interpreter.h"

namespace dryfit::program {
namespace {

using nlohmann::json;

// A config with 20,000 named labels has a few times as many values.
constexpr std::int64_t kMostConfigValues = 1 << 20;
constexpr int kDeepestConfig = 64;

json data_of(const Value& value) {
  if (const auto* flag = value.as<bool>()) return *flag;
  if (const auto* whole = value.as<std::int64_t>()) return *whole;
  if (const auto* real = value.as<double>()) return *real;
  if (const auto* text = value.as<std::string_view>()) return *text;
  if (const auto* dtype = value.as<DType>()) return facts_of(*dtype).in_torch;
  if (value.is_none()) return nullptr;
  json items = json::array();
  for (const Value& item : value.list()) items.push_back(data_of(item));
  return items;
}

std::int64_t count_values(const json& data, int depth = 0) {
  if (depth > kDeepestConfig) throw Error("the config is nested too deeply");
  std::int64_t count = 1;
  if (data.is_structured()) {
    for (const json& item : data) count += count_values(item, depth + 1);
  }
  return count;
}

json key_of(const json& object, const char* key) { return object.value(key, json()); }

// One for each type of layer that has its own, or else the whole.
std::vector<json*> rope_dicts(json& config) {
  json& rope = config["rope_parameters"];
  if (!rope.is_object()) rope = json::object();
  std::vector<json*> dicts;
  for (json& nested : rope) {
    if (nested.is_object()) dicts.push_back(&nested);
  }
  return dicts.empty() ? std::vector{&rope} : dicts;
}

// standardize_rope_params. Scalings give other frequencies and the same tensors, so one stands for
// all, as in record/conventions.py.
void standardise_rope(json& config) {
  for (json* rope : rope_dicts(config)) {
    json type = rope->value("rope_type", rope->value("type", json("default")));
    if (type == "default") type = config.value("default_rope_type", type);
    for (const char* scaled : {"dynamic", "yarn", "longrope", "llama3"}) {
      if (type == scaled) type = "linear";
    }
    (*rope)["rope_type"] = type;
    for (const char* key : {"partial_rotary_factor", "rope_theta"}) {
      if (const json value = key_of(config, key); !value.is_null()) rope->emplace(key, value);
    }
  }
}

// A dict by the layers' numbers becomes a list.
void list_layer_configs(json& config) {
  const json by_number = key_of(config, "per_layer_config");
  if (!by_number.is_object()) return;
  json& layers = config["per_layer_config"] = json::array();
  for (const auto& [key, overrides] : by_number.items()) {
    std::int64_t at = -1;
    std::from_chars(key.data(), key.data() + key.size(), at);
    if (at < 0 || at > kLongestList) throw Error("per_layer_config has a key that is no layer");
    layers[at] = overrides;
  }
}

class Derivation final : Interpreter {
 public:
  static void derive(Machine& machine, std::string_view config_class, json& config) {
    const auto& classes = machine.program.code->configs;
    const auto found = classes.find(config_class);
    if (found == classes.end() || !config.is_object()) throw Error("a part of it is no config");
    Derivation(machine, found->second, config).run();
  }

 private:
  Derivation(Machine& machine, const Function& function, json& config)
      : Interpreter(machine, function, config), given_(config), written_(config) {}

  void execute(const Statement& statement) override {
    if (statement.kind == Statement::Kind::Assign) {
      json value = data(statement.arguments);
      place_of(statement.subject) = std::move(value);
      if (count_values(written_) > kMostConfigValues) throw_too_large();
    } else if (statement.kind == Statement::Kind::Try) {
      attempt(statement.arms.front().body);
    } else if (statement.kind == Statement::Kind::Instruction) {
      instruction(statement);
    } else {
      misplaced(statement);
    }
  }

  // A property that cannot be worked out matters only if the model reads it.
  void attempt(const Statements& statements) {
    try {
      run(statements);
    } catch (const OutsideGuards&) {
      collected_.clear();
      mark_unknown(statements);
    } catch (const Error&) {
      collected_.clear();
    }
  }

  // Else the model would take the key that they assign for None.
  void mark_unknown(const Statements& statements) {
    for (const Statement& statement : statements) {
      if (statement.kind == Statement::Kind::Assign) {
        if (json& key = place_of(statement.subject); key.is_null()) key = unknown_value();
      }
      for (const Arm& arm : statement.arms) mark_unknown(arm.body);
    }
  }

  void instruction(const Statement& statement) {
    const std::string_view name = statement.name;
    if (name == "standardize_rope") return standardise_rope(written_);
    if (statement.arguments.operands.empty()) misplaced(statement);
    const Expression& first = statement.arguments.operands.front();
    if (name == "part") return derive(machine_, argument(statement, 1).text(), place_of(first));
    const json given = data(first);
    if (name == "collect") {
      if (std::ssize(collected_) * count_values(given) > kMostConfigValues) throw_too_large();
      collected_.push_back(given);
    } else if (name == "rope" && given.is_object()) {
      convert_rope(given);
    } else if (name == "defaults" && given.is_object()) {
      for (const auto& [key, value] : given.items()) written_.emplace(key, value);
      written_["model_type"] = key_of(given, "model_type");
    } else if (name == "aliases" && given.is_object()) {
      const Value open_keys = argument(statement, 1);
      for (const Value& key : open_keys.list()) {
        if (const auto found = given_.find(key.text()); found != given_.end())
          written_[found.key()] = *found;
      }
      finish(given);
    } else {
      misplaced(statement);
    }
  }

  // convert_rope_params_to_dict.
  void convert_rope(const json& usual) {
    const json scaling = key_of(written_, "rope_scaling");
    if (!scaling.empty()) written_["rope_parameters"] = scaling;
    for (const auto& [key, value] : usual.items()) written_.emplace(key, value);
    standardise_rope(written_);
  }

  // The end of PreTrainedConfig.__post_init__, where a key under another name wins.
  void finish(const json& aliases) {
    for (const auto& [alias, name] : aliases.items()) {
      if (!name.is_string()) throw Error("an alias has no key");
      const auto& key = name.get_ref<const std::string&>();
      if (written_.contains(alias)) written_[key] = json(written_[alias]);
      if (written_.contains(key)) written_[alias] = json(written_[key]);
    }
    const std::size_t named = key_of(written_, "id2label").size();
    if (key_of(written_, "num_labels").is_null()) written_["num_labels"] = named > 0 ? named : 2;
    if (key_of(written_, "layer_types").is_array()) {
      for (json& type : written_["layer_types"]) {
        if (type.is_string()) type = std::string(current_layer_type(type.get<std::string>()));
      }
    }
    list_layer_configs(written_);
    if (!key_of(written_, "per_layer_config").empty() &&
        !machine_.program.code->reads_layer_configs) {
      refuse("a per_layer_config");
    }
  }

  json data(const Expression& expression) {
    if (const json* found = locate(expression)) return *found;
    const std::vector<Expression>& operands = expression.operands;
    if (expression.kind == Expression::Kind::Dict) {
      json object = json::object();
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const bool is_missing =
            operands[i].root == Expression::Root::Config && !locate(operands[i]);
        if (!is_missing) object[std::string(expression.keywords[i])] = data(operands[i]);
      }
      return object;
    }
    if (expression.kind == Expression::Kind::List) {
      json items = json::array();
      for (const Expression& operand : operands) items.push_back(data(operand));
      return items;
    }
    if (expression.kind != Expression::Kind::Builtin) return data_of(evaluate(expression));
    if (expression.name == "collected") return std::exchange(collected_, json::array());
    if (expression.name == "get") return data(operands[1]);
    if (expression.name != "merged") return data_of(evaluate(expression));
    json both = data(operands[0]);
    const json added = data(operands[1]);
    if (!both.is_object() || !added.is_object()) throw Error("expected two objects");
    both.update(added);
    return both;
  }

  json& place_of(const Expression& path) {
    if (path.root != Expression::Root::Config) throw Error("expected a key of the config");
    if (path.kind == Expression::Kind::Root) return written_;
    if (path.kind == Expression::Kind::Item) {
      // The config is ours to change.
      if (const json* found = locate(path)) return const_cast<json&>(*found);  // NOLINT
    }
    const bool is_named = path.kind == Expression::Kind::Member;
    const std::string key(is_named ? path.name : evaluate(path.operands[1]).text());
    json& outer = place_of(path.operands[0]);
    if (!outer.is_object()) throw Error("expected an object");
    return outer[key];
  }

  const json given_;
  json& written_;
  json collected_ = json::array();
};

}  // namespace

json derive_config(const Program& program, const json& config) {
  for (const json& pair : program.code->known) {
    if (pair[0] == json::parse(config.dump())) return pair[1];  // infinities print as null
  }
  json derived = config;
  Machine machine = {program};
  Derivation::derive(machine, program.code->config_class, derived);
  return derived;
}

}  // namespace dryfit::program
