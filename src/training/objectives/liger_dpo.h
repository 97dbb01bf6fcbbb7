#pragma once

#include "sim/tensor.h"

namespace dryfit::training {

// LigerFusedLinearDPOLoss. It takes a pair of texts at a time, and at once their part of both
// gradients, in code that torch.compile makes.
sim::Tensor liger_dpo_loss(const sim::Tensor& hidden, const sim::Tensor& weight,
                           const sim::Tensor& reference_hidden);

}  // namespace dryfit::training
