#include "training/optimizers.h"

#include <algorithm>

#include "sim/autograd.h"
#include "sim/ops.h"
#include "training/shards.h"

namespace dryfit::training {
namespace {

using namespace sim;

std::unique_ptr<StepRule> make_step_rule(const Job& job) {
  using Rule = OptimizerKind::Rule;
  switch (kind_of(job.optimizer).rule) {
    case Rule::Bitsandbytes:
    case Rule::Torchao:
      return make_low_bit_rule(job);
    case Rule::LoopedAdamW:
    case Rule::Adafactor:
    case Rule::Muon:
      return make_looped_rule(job);
    default:
      return make_foreach_rule(job);
  }
}

// Muon's matrices come first, and GaLore's last. Otherwise the Trainer puts what gets no weight
// decay in a group of its own.
std::size_t place_of_group(const Job& job, const models::Parameter& parameter) {
  if (kind_of(job.optimizer).projects) return parameter.steps_as_matrix ? 2 : 1;
  if (parameter.steps_as_matrix) return 0;
  return job.uses_trainer() && parameter.kind == models::Parameter::Kind::Vector ? 2 : 1;
}

}  // namespace

Updater::Updater(const Job& job, const std::vector<models::Parameter*>& parameters)
    : job_(job), rule_(make_step_rule(job)) {
  for (const models::Parameter* parameter : parameters) {
    if (!parameter->trainable) continue;
    watch_gradient(*parameter, entries_.size());
    entries_.push_back({parameter});
  }
  for (const SteppedGroup& group : groups(false)) rule_->construct(group);
}

std::array<SteppedGroup, 3> Updater::groups(bool only_with_gradients) {
  std::array<SteppedGroup, 3> all;
  for (Stepped& entry : entries_) {
    if (!only_with_gradients || entry.grad())
      all.at(place_of_group(job_, *entry.parameter)).push_back(&entry);
  }
  // The variables of GaLore's loop last from its other parameters into its matrices.
  if (kind_of(job_.optimizer).projects)
    std::ranges::move(std::exchange(all[2], {}), std::back_inserter(all[1]));
  return all;
}

void Updater::step() {
  Simulation& simulation = state();
  const Scoped phase(simulation.phase, Phase::Optimizer);
  const Scoped site(simulation.site, {0, Category::Temporaries});
  const auto recording = no_grad();
  if (job_.measures_grad_norm) measure_norm();
  for (const SteppedGroup& group : groups(true)) {
    if (!group.empty()) rule_->step(group);
  }
}

void Updater::step_alone(const Node& leaf) {
  Stepped& entry = entries_[leaf.arguments[0]];
  const Scoped site(state().site, {entry.parameter->module, Category::Temporaries});
  const auto recording = no_grad();
  rule_->step({&entry});
  entry.grad().reset();
}

void Updater::zero_grad() {
  const Scoped phase(state().phase, Phase::Optimizer);
  for (const Stepped& entry : entries_) entry.grad().reset();
}

void Updater::measure_norm() const {
  std::vector<Tensor> norms;
  norms.reserve(entries_.size());
  for (const Stepped& entry : entries_) {
    const Tensor& grad = entry.grad();
    if (grad) norms.push_back(compute("grad norm", {}, grad.dtype(), {&grad}));
  }
}

}  // namespace dryfit::training
