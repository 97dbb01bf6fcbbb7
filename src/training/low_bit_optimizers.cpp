// Optimizers whose state may be quantised, with a scale for each block of it.

#include "job/releases.h"
#include "sim/ops.h"
#include "training/galore.h"
#include "training/step_rule.h"

namespace dryfit::training {
namespace {

using namespace sim;

// In elements. Both libraries leave smaller tensors' state unquantised.
constexpr std::int64_t kSmallestQuantisedState = 4096;

// init_state in bitsandbytes' optim/optimizer.py and ademamix.py.
class BitsandbytesRule final : public StepRule {
 public:
  using StepRule::StepRule;

  void step(const SteppedGroup& group) override {
    for (Stepped* entry : group) {
      if (entry->is_matrix()) {
        step_projected(*entry);
        continue;
      }
      if (entry->starts()) start(*entry, entry->parameter->shape);
      in_place("optimizer step", entry->weight(), entry->grad());
    }
  }

 private:
  static constexpr std::int64_t kSmallestPagedState = 100'000;
  static constexpr std::int64_t kStatesPerScale = 256;

  // GaLoreAdamW8bit moves the weight aside, and steps a small stand-in with the projected gradient.
  void step_projected(Stepped& entry) {
    const auto scope = inside(entry.parameter->module);
    const Tensor grad = project(entry, entry.grad(), job_.optimizer_options.rank);
    Tensor stand_in = pointwise("clone", entry.weight());
    stand_in = pointwise("clone", grad);
    entry.grad() = grad;
    if (entry.starts()) start(entry, grad.shape());
    in_place("optimizer step", entry.weight(), project_back(entry, stand_in));
  }

  void start(Stepped& entry, const Shape& shape) {
    const std::int64_t count = shape.numel();
    // The Trainer asks for that only of bitsandbytes' own classes.
    const bool spares_embeddings = job_.uses_trainer() && !kind_.projects &&
                                   job_.transformers >= transformers_since::kFullEmbeddingState;
    const bool quantised =
        kind_.bits == 8 && count >= kSmallestQuantisedState &&
        !(spares_embeddings && entry.parameter->kind == models::Parameter::Kind::Table);
    const DType dtype = quantised ? DType::UInt8 : DType::Float32;
    // AdEMAMix has its two first moments in one tensor, and makes its scales first.
    const int tensors = std::min(kind_.moments, 2);
    const bool is_mixed = kind_.moments > tensors;
    const auto copies = [&](int tensor) { return is_mixed && tensor == 0 ? 2 : 1; };
    const auto add_scales = [&] {
      for (int i = 0; quantised && i < tensors; ++i)
        entry.add_state("scales", {copies(i) * ceil_div(count, kStatesPerScale)}, DType::Float32);
    };

    if (quantised && (!std::exchange(has_code_books_, true) || job_.steps_in_backward)) {
      for (int i = 0; i < tensors; ++i) entry.add_state("code book", {256}, DType::Float32);
    }
    if (is_mixed) add_scales();
    for (int i = 0; i < tensors; ++i) {
      if (kind_.paged && count >= kSmallestPagedState) {
        paged_bytes += copies(i) * count * size_of(dtype);
      } else {
        entry.add_state(i == 0 ? "first moment" : "second moment",
                        copies(i) == 1 ? shape : Shape{copies(i), count}, dtype);
      }
    }
    if (!is_mixed) add_scales();
  }

  bool has_code_books_ = false;
};

// _AdamBase in torchao's optim/adam.py.
class TorchaoRule final : public StepRule {
 public:
  using StepRule::StepRule;

  void step(const SteppedGroup& group) override {
    for (Stepped* entry : group) {
      const auto scope = inside(entry->parameter->module);
      const std::int64_t count = entry->weight().numel();
      const bool quantised =
          count >= kSmallestQuantisedState && count % job_.optimizer_options.block == 0;
      if (entry->starts()) start(*entry, quantised);
      const Tensors buffers = quantised ? unfused_buffers(count) : Tensors();
      in_place("optimizer step", entry->weight(), entry->grad());
    }
  }

 private:
  // The step is compiled. With 8 bits it becomes one kernel, but Inductor cannot fuse the packing
  // of two codes in a byte, and writes out each moment's scales, values and codes.
  Tensors unfused_buffers(std::int64_t count) const {
    Tensors buffers;
    const auto for_both_moments = [&](const char* name, std::int64_t elements, DType dtype) {
      for (int i = 0; i < 2; ++i) buffers.push_back(filled(name, {elements}, dtype));
    };
    if (kind_.bits == 8) {
      // PyTorch 2.13 writes out the moments. Those between it and this one were not run.
      constexpr Version kMakesOneKernel = {2, 16};
      if (job_.torch < kMakesOneKernel) for_both_moments("moment", count, DType::Float32);
      return buffers;
    }
    for_both_moments("scales", count / job_.optimizer_options.block, DType::Float32);
    for_both_moments("scaled moment", count, DType::Float32);
    for_both_moments("codes", count, DType::Int64);
    return buffers;
  }

  void start(Stepped& entry, bool quantised) const {
    const std::int64_t count = entry.weight().numel();
    for (const char* name : {"first moment", "second moment"}) {
      if (!quantised) {
        entry.add_state_like(name, entry.weight());
        continue;
      }
      entry.add_state(name, {count * kind_.bits / 8}, DType::UInt8);
      entry.add_state("scales", {count / job_.optimizer_options.block}, DType::Float32);
      entry.add_state("code book", {std::int64_t{1} << kind_.bits}, DType::Float32);
    }
  }
};

}  // namespace

std::unique_ptr<StepRule> make_low_bit_rule(const Job& job) {
  if (kind_of(job.optimizer).rule == OptimizerKind::Rule::Torchao)
    return std::make_unique<TorchaoRule>(job);
  return std::make_unique<BitsandbytesRule>(job);
}

}  // namespace dryfit::training
