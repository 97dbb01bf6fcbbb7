// Optimizers that take a term at a time for all parameters, so that each temporary is as large as
// the model. They follow torch.optim's _multi_tensor functions, and the schedulefree package.

#include "sim/ops.h"
#include "training/step_rule.h"

namespace dryfit::training {
namespace {

using namespace sim;

class ForeachRule final : public StepRule {
 public:
  using StepRule::StepRule;

  void construct(const SteppedGroup& group) override {
    if (kind_.rule != Rule::Adagrad) return;
    for (Stepped* entry : group) entry->add_state_like("sum of squares", entry->weight());
  }

  void step(const SteppedGroup& group) override {
    for (Stepped* entry : group) {
      if (entry->starts()) start(*entry);
      in_place("optimizer step", entry->weight(), entry->grad());
    }
    if (kind_.rule == Rule::FusedAdamW) return;
    if (kind_.rule != Rule::ScheduleFree) return step_by_dtype(group);
    if (kind_.moments > 1) for_all("div", group);
  }

 private:
  using Rule = OptimizerKind::Rule;

  void start(Stepped& entry) const {
    const OptimizerOptions& options = job_.optimizer_options;
    const auto add = [&](const char* name, bool wanted = true) {
      if (wanted) entry.add_state_like(name, entry.weight());
    };
    switch (kind_.rule) {
      case Rule::Adagrad:
        break;
      case Rule::Sgd:
        add("momentum", options.momentum);
        break;
      case Rule::RmsProp:
        add("second moment");
        add("momentum", options.momentum);
        add("first moment", options.centered);
        break;
      case Rule::ScheduleFree:
        add("iterate");
        add("second moment", kind_.moments > 1);
        break;
      default:
        if (kind_.rule == Rule::FusedAdamW) entry.add_state("step count", {}, DType::Float32);
        add("first moment");
        add("second moment");
    }
  }

  static Tensors for_all(const char* op, const SteppedGroup& group) {
    Tensors results;
    results.reserve(group.size());
    for (const Stepped* entry : group) {
      const auto scope = inside(entry->parameter->module);
      results.push_back(pointwise(op, entry->state.empty() ? entry->grad() : entry->state.back()));
    }
    return results;
  }

  // The roots of one dtype exist until those of the next do.
  void step_by_dtype(const SteppedGroup& group) const {
    const bool is_spared =
        job_.uses_trainer() && group.front()->parameter->kind == models::Parameter::Kind::Vector;
    const bool decays = job_.optimizer_options.weight_decay && !is_spared;
    Tensors roots;
    Tensors numerators;
    for (const bool half : {true, false}) {
      SteppedGroup alike = group;
      std::erase_if(alike,
                    [&](const Stepped* one) { return is_half(one->parameter->dtype) != half; });
      const Tensors decayed = decays ? for_all("add", alike) : Tensors();
      if (kind_.rule != Rule::Sgd) roots = for_all("sqrt", alike);
      if (kind_.rule == Rule::Adagrad && !decays) numerators = for_all("mul", alike);
    }
  }
};

}  // namespace

std::unique_ptr<StepRule> make_foreach_rule(const Job& job) {
  return std::make_unique<ForeachRule>(job);
}

}  // namespace dryfit::training
