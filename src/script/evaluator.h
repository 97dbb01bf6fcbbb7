#pragma once

// The one class behind `follow`.

#include <map>
#include <span>
#include <utility>

#include "script/execution.h"

namespace dryfit::script {

class Evaluator {
 public:
  Evaluator(Execution& execution, const Surroundings& surroundings)
      : execution_(execution), surroundings_(surroundings) {}

  // Returns its scope.
  Object* run_module(Source source, const std::string& name);

 private:
  using Kind = Object::Kind;
  using Syntax = Node::Kind;
  using Objects = std::vector<Object*>;

  // The ways in which a statement may end. With none, it raises or exits.
  using Exits = unsigned;
  static constexpr Exits kNext = 1, kReturn = 2, kBreak = 4, kContinue = 8;
  using Action = std::function<Exits()>;

  struct Arguments {
    Objects items;
    Fields keywords;
    bool is_open = false;  // an unknown *list or **dict is among them

    Object* get(std::size_t position, std::string_view name = "") const {
      return position < items.size() ? items[position] : value_of(keywords, name);
    }
  };

  struct Frame {
    Object* scope = nullptr;
    const Source* source = nullptr;
    const Object* function = nullptr;
    Object* self = nullptr;
    std::map<std::string, Object*> outer_names;  // by `global` and `nonlocal`, with their scopes
    Object* result = nullptr;
    bool yields = false;
    const Frame* caller = nullptr;
  };

  // What can change of an object.
  struct State {
    Objects items;
    Fields fields;
    bool is_open;
  };
  using States = std::map<std::size_t, State>;  // by serial
  struct Outcome {
    Exits exits;
    States states;
    std::size_t branch;
  };
  // The states before a branch, of the older objects that it has changed.
  struct Journal {
    std::size_t first_new;
    States before;
  };

  // Counts one step of work, and one level of recursion while it lives. It makes `node` the place
  // of what is made meanwhile.
  class Visit {
   public:
    Visit(Evaluator& evaluator, const Node& node);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    Evaluator& evaluator_;
    Site outer_;
  };

  // state.cpp
  void charge(std::size_t work);
  Site site_of(const Node& node) const { return {frame_->source, &node}; }
  Object* make(Kind kind, std::string text = "", Object* parent = nullptr);
  Object* unknown() { return make(Kind::Unknown); }
  Object* none() { return make(Kind::None); }
  Object* number(double value, Kind kind = Kind::Int);
  Object* boolean(std::optional<bool> value);
  Object* string(std::string text) { return make(Kind::Str, std::move(text)); }
  Object* list(Objects items, bool is_open = false);
  Object* record(Kind kind, Fields fields, bool is_open = false);
  // Whatever changes an object calls this first.
  Object& changed(Object* object);
  void forget(Object* object);
  Object* either(Object* one, Object* other);
  Outcome try_out(const Action& action);
  Exits join(const Outcome& one, const Outcome& other);
  State merged(const State& one, const State& other, bool is_scope);
  Exits branch(const Action& one, const Action& other);
  Exits maybe(const Action& action);
  void repeat(const Action& body);
  Exits stop();

  // statements.cpp
  Exits block(std::span<const Node> statements);
  Exits statement(const Node& node);
  Exits choose(std::optional<bool> test, const Action& yes, const Action& no);
  Exits loop(const Node& target, Object* iterable, const Action& body);
  Exits try_statement(const Node& node);
  Exits match_cases(Object* subject, std::span<const Node> cases);
  std::optional<bool> matches(Object* subject, const Node& pattern);
  void import(const Node& node);
  Object* module_named(const std::string& name);
  void bind(const std::string& name, Object* value, Site site = {});
  void assign(const Node& target, Object* value, Site site);
  void store_attribute(Object* object, Field field);
  void store_item(Object* object, const Object& index, Object* value, Site site);
  void remove(const Node& target);

  // expressions.cpp
  Object* evaluate(const Node& node);
  Object* look_up(const std::string& name);
  Object* attribute(Object* object, const std::string& name);
  Object* member(Object* owner, const std::string& name);
  Object* term(Kind kind, Object* parent, const std::string& text);
  Object* subscript(const Node& node);
  Object* item(Object* object, const Object& index);
  // Absent where they are not all known.
  std::optional<Objects> items_of(Object* iterable);
  Object* any_item(Object* iterable);
  Object* sequence(const Node& node);
  Object* dictionary(const Node& node);
  void update(Object* dict, Object* other);
  Object* comprehension(const Node& node);
  Exits comprehend(const Node& node, std::span<const Node> clauses, Object* into);
  Object* formatted(const Node& node);
  Object* logical(const Node& node, std::size_t first);
  Object* choose_value(std::optional<bool> test, const std::function<Object*()>& yes,
                       const std::function<Object*()>& no);

  // operators.cpp
  Object* number_literal(std::string text);
  Object* unary(const std::string& operation, Object* operand);
  Object* binary(const std::string& operation, Object* left, Object* right);
  Object* compare(const Node& node);
  std::optional<bool> holds(const std::string& relation, Object* left, Object* right);

  // calls.cpp
  Object* define_function(const Node& node, const Node& parameters);
  Object* define_class(const Node& node);
  Object* decorate(Object* defined, const Node& decorators);
  Arguments arguments_of(std::span<const Node> nodes);
  Object* call(Object* function, Arguments arguments);
  Object* call_function(Object* function, const Arguments& arguments);
  void bind_parameters(const Object& function, const Arguments& arguments);
  Object* instantiate(Object* type, Arguments arguments);
  Object* construct_base(Object* instance, Arguments arguments);
  Object* call_library(Object* function, Arguments arguments, Object* subclass = nullptr);

  // builtins.cpp. These give null for a name that they do not know.
  Object* call_builtin(const std::string& name, const Arguments& arguments);
  Object* convert(const std::string& type, Object* value);
  Object* reflect(const std::string& name, const Arguments& arguments);
  Object* iterate(const std::string& name, const Arguments& arguments);

  // methods.cpp
  Object* string_method(const std::string& text, const std::string& name,
                        const Arguments& arguments);
  Object* list_method(Object* self, const std::string& name, const Arguments& arguments);
  Object* dict_method(Object* self, const std::string& name, const Arguments& arguments);

  // libraries.cpp. Likewise null.
  Object* call_known(const std::string& dotted, const Arguments& arguments);
  Object* ask_hardware(const std::string& dotted, const Arguments& arguments);
  Object* variable(const Object& name, Object* otherwise);
  Object* known_attribute(Object* object, const std::string& name);
  Object* call_trl_helper(std::string_view name, Object* options);

  // command_line.cpp
  Object* parser_method(Object* parser, const std::string& name, const Arguments& arguments);
  Object* parse_options(const Object& parser, const std::vector<Surroundings::Word>& words);
  Object* option_value(const Object& option, std::span<const Surroundings::Word> words,
                       const std::string& spelling);
  Object* parse_dataclasses(const Object& parser);
  Object* flag_value(const Surroundings::Flag& flag, std::string_view annotation);
  Object* call_with_flags(Object* function);

  Execution& execution_;
  const Surroundings& surroundings_;
  Frame* frame_ = nullptr;
  Site here_;
  std::vector<Journal> journals_;
  std::size_t branch_ = 0;
  std::size_t work_ = 0;
  int depth_ = 0;
  std::size_t rounds_ = 1;  // of all the loops that are being unrolled
  int undecided_ = 0;       // tests around the statement at hand
  bool has_stopped_ = false;
  std::map<std::string, Object*> modules_;
  std::map<std::tuple<Kind, const Object*, std::string>, Object*> terms_;
};

// The name under which a dict holds this key. Absent for what is no constant.
std::optional<std::string> key_name(const Object& key);
// Whether TRL's ModelConfig has it.
bool is_option_of_model(const std::string& name);

}  // namespace dryfit::script
