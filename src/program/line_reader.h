#pragma once

#include "program/syntax.h"

namespace dryfit::program {

// The registers of the function that is being read, by name.
class Registers {
 public:
  Registers(int tensors, int sizes);

  int slot(std::string_view name);
  int count() const { return static_cast<int>(names_.size()); }

 private:
  std::vector<std::string> names_;
};

// Reads the words and expressions of one line. It throws an Error at the first that is not as
// asked.
class LineReader {
 public:
  LineReader(std::string_view line, Registers& registers) : rest_(line), registers_(registers) {}

  std::string_view rest() const { return rest_; }
  bool at_end() const { return rest_.empty(); }
  // Each of these also passes over the spaces that follow.
  bool take(std::string_view text);
  void expect(std::string_view text);
  std::string_view name();
  // Up to a space or a colon that ends the line.
  std::string_view word();
  int count();
  int target();
  Expression expression();
  // With its brackets.
  Expression arguments();

  bool saw_layer_config = false;

 private:
  Expression primary();
  Expression named();
  Expression number();
  Expression step_from(Expression start);
  Expression operand();
  Expression element();
  Expression sequence(Expression::Kind kind, std::string_view end);
  std::string_view quoted();
  std::string_view advance(std::size_t size);

  std::string_view rest_;
  Registers& registers_;
  int depth_ = 0;
};

}  // namespace dryfit::program
