#pragma once

#include "models/backbone.h"

namespace dryfit::models {

// A mixture of experts in the place of a block's MLP. Tokens are taken to spread evenly over them.
class ExpertLayer {
 public:
  virtual ~ExpertLayer() = default;
  virtual Tensor forward(const Tensor& x) const = 0;
};

std::unique_ptr<ExpertLayer> make_experts(Parts& parts, const std::string& block);

}  // namespace dryfit::models
