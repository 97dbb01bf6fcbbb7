#pragma once

// unsloth_zoo/fused_losses/fused_linear.py: the head and a loss, a few hundred tokens at a time.

#include "job/device.h"
#include "sim/tensor.h"

namespace dryfit::training::unsloth {

// fused_linear_cross_entropy, which makes both gradients in the forward pass. Every token but each
// text's last has a label.
sim::Tensor fused_cross_entropy(const Device& card, const sim::Tensor& hidden,
                                const sim::Tensor& weight);

// fused_linear_logprobs. A number stands for them.
sim::Tensor fused_log_probs(const Device& card, const sim::Tensor& hidden,
                            const sim::Tensor& weight);

}  // namespace dryfit::training::unsloth
