#pragma once

#include <memory>

#include "models/layers.h"

namespace dryfit::training {

// Whether Triton has timed the kernels of each direction.
struct ExpertTuning {
  bool forward = false;
  bool backward = false;
};

// LigerExperts.forward, of the hidden states, each token's experts and their weights.
sim::Tensors fused_experts(const models::Call& call, const std::shared_ptr<ExpertTuning>& tuning);

}  // namespace dryfit::training
