#pragma once

#include "models/backbone.h"

namespace dryfit::models {

// What a task puts on top of a backbone.
class Head {
 public:
  virtual ~Head() = default;

  // Gives `output` its logits and its loss.
  virtual void finish(const Tensor& hidden, const Batch& batch, Output& output) const = 0;

  Module* last = nullptr;  // the layer that makes the logits
};

std::unique_ptr<Head> make_head(Parts& parts);

// Granite's scaling and Gemma's cap.
Tensor adjust_logits(const ModelConfig& config, Tensor logits);

}  // namespace dryfit::models
