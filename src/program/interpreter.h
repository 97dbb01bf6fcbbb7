#pragma once

#include "program/syntax.h"

namespace dryfit::program {

// What all the functions that run for one model or config share. Its limits end a program that
// would not end by itself.
struct Machine {
  const Program& program;
  std::int64_t steps = 0;
  int depth = 0;
};

// One run of a function: its registers, its expressions, its guards, its loops and its operators.
// A subclass does the statements that need a config to write to or a module.
class Interpreter {
 public:
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

 protected:
  Interpreter(Machine& machine, const Function& function, const nlohmann::json& config);
  virtual ~Interpreter() = default;

  void run() { run(function_.body); }
  void run(const Statements& statements);
  virtual void execute(const Statement& statement) = 0;
  virtual Value job_value(std::string_view name) const;
  virtual Value module_value(const Expression& path);

  Value evaluate(const Expression& expression);
  // Null where the config lacks it.
  const nlohmann::json* locate(const Expression& path);
  Value argument(const Statement& statement, std::size_t place);
  sim::List evaluate_all(const Expression& arguments);
  void assign(const Statement& statement, std::size_t place, Value value);
  void gather(const Statement& statement);
  [[noreturn]] void refuse(const std::string& condition) const;
  [[noreturn]] static void misplaced(const Statement& statement);

  Machine& machine_;
  std::vector<Value> registers_;
  bool has_returned_ = false;

 private:
  void step(const Statement& statement);
  void choose(const Statement& when);
  void repeat(const Statement& each);
  void take_steps(std::int64_t count);
  void operate(const Statement& statement);
  bool measure(const Statement& statement);
  Value builtin(const Expression& call);
  const nlohmann::json* of_layer(const Expression& call);

  const Function& function_;
  const nlohmann::json& config_;
  const sim::Scoped<int> depth_;
  std::int64_t stands_for_ = 1;  // rounds of the innermost loop
};

// Stands for a key whose derivation takes a turn that was not recorded. To read it is refused.
nlohmann::json unknown_value();

// A dict becomes the list of its keys. Texts point into `data`.
Value value_of(const nlohmann::json& data);

}  // namespace dryfit::program
