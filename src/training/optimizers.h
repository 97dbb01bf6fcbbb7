#pragma once

#include <memory>
#include <vector>

#include "training/step_rule.h"

namespace dryfit::training {

// The trainable parameters, their gradients between steps, and the optimizer's state.
class Updater {
 public:
  Updater(const Job& job, const std::vector<models::Parameter*>& parameters);

  // Clips and steps.
  void step();
  void zero_grad();
  // Steps the parameter whose gradient this is, and drops the gradient.
  void step_alone(const sim::Node& leaf);

  // State in CUDA's managed memory, which PyTorch does not count.
  Bytes paged_bytes() const { return rule_->paged_bytes; }

 private:
  std::array<SteppedGroup, 3> groups(bool only_with_gradients);
  void measure_norm() const;

  const Job& job_;
  std::vector<Stepped> entries_;
  std::unique_ptr<StepRule> rule_;
};

}  // namespace dryfit::training
