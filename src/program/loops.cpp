#include "program/loops.h"

#include <algorithm>

namespace dryfit::program {
namespace {

bool is_register(const Expression& expression, int slot) {
  return expression.kind == Expression::Kind::Register && expression.slot == slot;
}

bool reads_register(const Expression& expression, int slot) {
  return is_register(expression, slot) ||
         std::ranges::any_of(expression.operands,
                             [slot](const Expression& part) { return reads_register(part, slot); });
}

// As `getitem(t0, [:, j])` does.
bool only_selects(const Statement& statement, int index) {
  const std::vector<Expression>& operands = statement.arguments.operands;
  return statement.name == "getitem" && operands.size() == 2 &&
         !reads_register(operands[0], index) && operands[1].kind == Expression::Kind::List &&
         std::ranges::all_of(operands[1].operands, [index](const Expression& part) {
           return is_register(part, index) || !reads_register(part, index);
         });
}

class RoundReview {
 public:
  explicit RoundReview(int index) : index_(index) {}

  bool are_alike(const Statements& body) {
    return std::ranges::all_of(body, [this](const Statement& one) { return is_alike(one); });
  }
  bool gathers() const { return gathers_; }

 private:
  bool is_alike(const Statement& statement) {
    if (reads_register(statement.subject, index_) ||
        (reads_register(statement.arguments, index_) && !only_selects(statement, index_)))
      return false;
    switch (statement.kind) {
      case Statement::Kind::When:
        return std::ranges::all_of(statement.arms,
                                   [this](const Arm& arm) { return are_alike(arm.body); });
      case Statement::Kind::Instruction:
        gathers_ |= statement.name == kGather;
        return true;
      default:
        return statement.kind == Statement::Kind::Operator ||
               statement.kind == Statement::Kind::Delete;
    }
  }

  int index_;
  bool gathers_ = false;
};

}  // namespace

bool has_alike_rounds(const Statement& each) {
  RoundReview review(each.targets.front());
  return review.are_alike(each.arms.front().body) && review.gathers();
}

}  // namespace dryfit::program
