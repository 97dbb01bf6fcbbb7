#pragma once

// How an optimizer steps a group of parameters: the state that it makes, and its temporaries.

#include <memory>
#include <vector>

#include "job/job.h"
#include "job/optimizer_kinds.h"
#include "models/layers.h"

namespace dryfit::training {

// A trainable parameter, with what the optimizer holds for it.
struct Stepped {
  const models::Parameter* parameter;
  sim::Tensors state;
  sim::Tensor basis;  // GaLore's
  bool started = false;

  const sim::Tensor& weight() const { return parameter->tensor; }
  sim::Tensor& grad() const { return sim::grad_of(parameter->tensor); }
  // To Muon or GaLore. A flat shard of one is none.
  bool is_matrix() const { return parameter->steps_as_matrix && weight().rank() == 2; }
  // True once, for the step that makes the state.
  bool starts() { return !std::exchange(started, true); }
  void add_state(const char* name, const Shape& shape, DType dtype) {
    const sim::Scoped site(sim::state().site, {parameter->module, Category::OptimizerState});
    state.push_back(sim::empty(name, shape, dtype));
  }
  void add_state_like(const char* name, const sim::Tensor& like) {
    add_state(name, like.shape(), like.dtype());
  }
};
using SteppedGroup = std::vector<Stepped*>;

class StepRule {
 public:
  explicit StepRule(const Job& job) : job_(job), kind_(kind_of(job.optimizer)) {}
  virtual ~StepRule() = default;

  // What the optimizer's constructor does.
  virtual void construct(const SteppedGroup& /*group*/) {}
  virtual void step(const SteppedGroup& group) = 0;

  Bytes paged_bytes = 0;

 protected:
  const Job& job_;
  const OptimizerKind& kind_;
};

// Each is for the job's kind of optimizer.
// foreach_optimizers.cpp: torch.optim's, and schedulefree's.
std::unique_ptr<StepRule> make_foreach_rule(const Job& job);
// looped_optimizers.cpp: Adafactor, GaLore's AdamW, and Muon.
std::unique_ptr<StepRule> make_looped_rule(const Job& job);
// low_bit_optimizers.cpp: those of bitsandbytes and torchao.
std::unique_ptr<StepRule> make_low_bit_rule(const Job& job);

}  // namespace dryfit::training
