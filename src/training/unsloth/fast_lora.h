#pragma once

// unsloth/kernels/fast_lora.py: a projection and its adapter as one function, with a backward pass
// of its own.

#include "job/model_config.h"
#include "models/layers.h"

namespace dryfit::training::unsloth {

class FastLora {
 public:
  // Once it is `compiled`, it has no buffer for the weights and overwrites nothing.
  FastLora(const models::Modules& modules, double dropout, bool compiled)
      : modules_(modules), dropout_(dropout), compiled_(compiled) {}

  // Whether patch_peft_model fuses these: each has an adapter, and none a bias.
  static bool fuses(std::initializer_list<const models::Module*> projections);

  // LoRA_QKV for three projections, whose gradient overwrites `x`, and LoRA_W for one.
  sim::Tensors project(const sim::Tensor& x, std::initializer_list<const models::Module*> through);
  // LoRA_MLP, which keeps only the results of `gate` and `up`.
  sim::Tensor mlp(const sim::Tensor& x, Activation activation, const models::Module& gate,
                  const models::Module& up, const models::Module& down);

 private:
  struct Dropped {
    sim::Tensor values;
    sim::Tensor mask;
  };

  Dropped drop(const sim::Tensor& x) const;
  sim::Tensor matmul_lora(const sim::Tensor& x, const sim::Tensor& dropped,
                          const models::Module& projection);

  const models::Modules& modules_;
  double dropout_;
  bool compiled_;
  sim::Tensor dequantised_;  // one buffer for every weight, as large as the largest
};

// What unsloth_zoo's compiler puts in the place of PEFT's forward, for every adapted linear layer.
void replace_lora_forward(models::Modules& modules, double dropout);

}  // namespace dryfit::training::unsloth
