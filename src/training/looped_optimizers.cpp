// Optimizers that take one parameter at a time, in variables that last into the next iteration.

#include "sim/ops.h"
#include "sim/ops/blas.h"
#include "training/galore.h"
#include "training/step_rule.h"

namespace dryfit::training {
namespace {

using namespace sim;

// Transformers' Adafactor, and GaLore's copy of it. They work on fp32 copies.
class AdafactorRule final : public StepRule {
 public:
  using StepRule::StepRule;

  void step(const SteppedGroup& group) override {
    Tensor grad;
    Tensor weight;
    Tensor update;
    for (Stepped* entry : group) {
      const auto scope = inside(entry->parameter->module);
      grad.reset();
      grad = to(entry->grad(), DType::Float32);
      if (entry->is_matrix()) grad = project(*entry, grad, job_.optimizer_options.rank);
      if (entry->starts()) start(*entry, grad.shape());
      weight.reset();
      weight = to(entry->weight(), DType::Float32);
      update = pointwise("add", pointwise("pow", grad));
      // A mean over the rows of a matrix is the kind of reduction that needs a buffer.
      if (update.rank() > 1) sum_to(update, {update.size(-1)});
      update = pointwise("update", grad);
      if (entry->is_matrix()) update = project_back(*entry, update);
      in_place("optimizer step", weight, pointwise("neg", update));
    }
  }

 private:
  static void start(Stepped& entry, const Shape& shape) {
    if (shape.rank() == 1) return entry.add_state("second moment", shape, DType::Float32);
    entry.add_state("row moments", shape.with(-1, 1), DType::Float32);
    entry.add_state("column moments", shape.with(-2, 1), DType::Float32);
  }
};

// GaLoreAdamW.
class LoopedAdamWRule final : public StepRule {
 public:
  using StepRule::StepRule;

  void step(const SteppedGroup& group) override {
    Tensor denominator;
    Tensor update;
    for (Stepped* entry : group) {
      const auto scope = inside(entry->parameter->module);
      const Tensor grad = entry->is_matrix()
                              ? project(*entry, entry->grad(), job_.optimizer_options.rank)
                              : entry->grad();
      if (entry->starts()) {
        entry->add_state_like("first moment", grad);
        entry->add_state_like("second moment", grad);
      }
      denominator = pointwise("sqrt", entry->state[1]);
      update = pointwise("div", entry->state[0], denominator);
      if (entry->is_matrix()) update = project_back(*entry, update);
      in_place("optimizer step", entry->weight(), update);
    }
  }
};

// torch.optim.Muon, and AdamW for what it does not take.
class MuonRule final : public StepRule {
 public:
  explicit MuonRule(const Job& job) : StepRule(job), others_(make_foreach_rule(job)) {}

  void step(const SteppedGroup& group) override {
    if (!group.front()->is_matrix()) return others_->step(group);
    for (Stepped* entry : group) {
      if (entry->starts()) entry->add_state_like("momentum", entry->grad());
    }
    Tensor update;
    for (const Stepped* entry : group) {
      const auto scope = inside(entry->parameter->module);
      update = pointwise("lerp", entry->grad(), entry->state[0]);
      update = orthogonalised(update);
      in_place("optimizer step", entry->weight(), update);
    }
  }

 private:
  // torch.addmm, of a square matrix and another.
  static Tensor added_product(Library library, const Tensor& square, const Tensor& other) {
    Tensor result = empty_like("matmul", other);
    gemm(library, result, square, other, square.size(0));
    return result;
  }

  // _zeropower_via_newtonschulz.
  static Tensor orthogonalised(const Tensor& update) {
    constexpr int kRounds = 5;
    const std::int64_t side = std::min(update.size(0), update.size(-1));
    Tensor matrix = pointwise("cast", update, DType::BFloat16);
    Tensor gram;
    Tensor polynomial;
    for (int round = 0; round < kRounds; ++round) {
      gram = gemm({side, side}, matrix, matrix, update.numel() / side);
      polynomial = added_product(Library::CublasLt, gram, gram);
      // A tall matrix starts as a transposed view, which cuBLASLt does not add.
      const bool is_view = round == 0 && update.size(0) > side;
      matrix = added_product(is_view ? Library::Cublas : Library::CublasLt, polynomial, matrix);
    }
    return matrix;
  }

  std::unique_ptr<StepRule> others_;
};

}  // namespace

std::unique_ptr<StepRule> make_looped_rule(const Job& job) {
  const OptimizerKind::Rule rule = kind_of(job.optimizer).rule;
  if (rule == OptimizerKind::Rule::Adafactor) return std::make_unique<AdafactorRule>(job);
  if (rule == OptimizerKind::Rule::Muon) return std::make_unique<MuonRule>(job);
  return std::make_unique<LoopedAdamWRule>(job);
}

}  // namespace dryfit::training
