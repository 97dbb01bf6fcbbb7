#pragma once

// A parsed program. Its views point into Code::text.

#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "program/program.h"
#include "sim/ops/table.h"

namespace dryfit::program {

using sim::Value;

struct Builtin;

struct Expression {
  enum class Kind : std::uint8_t {
    Constant,
    Register,
    Job,     // job.NAME
    Root,    // of a path
    Member,  // operands[0].NAME
    Item,    // operands[0][operands[1]]
    List,
    Dict,
    Slice,
    Arithmetic,  // `name` is the sign
    Builtin,
    Arguments,  // of a statement's call
  };
  // Where a path starts.
  enum class Root : std::uint8_t { None, Config, Module };

  Kind kind = Kind::Constant;
  Root root = Root::None;
  int slot = 0;  // of a register
  std::string_view name;
  const Builtin* builtin = nullptr;
  Value constant;
  std::vector<Expression> operands;
  std::vector<std::string_view> keywords;  // by operand, of Arguments and of a Dict
};

struct Statement;
using Statements = std::vector<Statement>;

struct Arm {
  std::vector<Value> outcomes;
  Statements body;
};

struct Statement {
  enum class Kind : std::uint8_t {
    When,  // a guard too, which has one empty arm
    Each,
    Try,
    Refuse,
    Delete,
    Return,
    Results,  // of the last call
    Operator,
    Instruction,  // a call that is no operator: `name` says which
    Call,         // of the module at `subject`
    Assign,       // of the config's key at `subject`
    // A constructor's members, each under `name`.
    Module,
    Linear,
    Holder,
    Parameter,
    Buffer,
  };
  static constexpr int kUnused = -1;

  Kind kind = Kind::Refuse;
  std::string_view text;  // for messages
  std::string_view name;
  std::string_view unit;          // of a Module, or a Holder's class
  std::vector<int> targets;       // registers
  bool unpacks = false;           // an operator's list of results
  bool has_alike_rounds = false;  // an Each that gathers, and whose index only selects
  int signature = 0;
  int form = kUnused;  // of a call's or a return's results
  Expression subject;
  Expression arguments;
  // Of an Operator, and of a kernel that has a rule. Without one, `fault` says why.
  std::optional<sim::Binding> binding;
  std::string fault;
  std::vector<Arm> arms;  // an Each, a Try and a Holder have one
};

// The one kernel that is not a hybrid layer's.
inline constexpr std::string_view kRotation = "apply_rotary_pos_emb";

// `$list = gathered(t)` appends a tensor to that list.
inline constexpr std::string_view kGather = "gathered";

// These registers come first in every function, and then its tensors and its sizes.
enum Register : std::uint8_t { kLayerIndex, kLoopState, kForm, kFirstParameter };

struct Function {
  int tensors = 0;
  int positional = 0;  // the first tensors, which a checkpoint takes
  int sizes = 0;
  int registers = 0;
  bool returns_one = true;
  Statements body;
};

// A module's class, constructed with certain arguments.
struct Unit {
  std::string_view class_name;
  std::vector<std::string_view> traits;
  Function constructor;
  std::map<int, const Function*> forwards;  // by signature
};

// What building and running one Entry needs. Modules are named by their paths.
struct Start {
  std::string unit;
  int signature = 0;
  std::string base_model;
  std::string embeddings;
  std::string head;
  std::vector<std::string> embeds_input;
  std::vector<std::string> no_split;          // classes
  std::vector<std::string> fp32;              // _keep_in_fp32_modules_strict
  std::vector<std::string> fp32_beside_fp16;  // _keep_in_fp32_modules
  int image_signature = 0;                    // of the pass that also takes these:
  std::vector<std::string> image_inputs;
};

struct Code {
  std::string text;
  std::vector<Start> starts;          // by Entry
  std::vector<nlohmann::json> known;  // each a config.json, and what its class made of it
  std::string_view config_class;
  std::map<std::string_view, Function> configs;  // by class
  std::map<std::string_view, Unit> units;
  std::deque<Function> forwards;
  bool reads_layer_configs = false;
};

}  // namespace dryfit::program
