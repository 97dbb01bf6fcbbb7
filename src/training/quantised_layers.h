#pragma once

#include "job/job.h"
#include "models/layers.h"

namespace dryfit::training {

// A linear layer whose weight is packed. It takes over the parameters of the one that it replaces.
class QuantisedLinear : public models::Layer {
 public:
  // Puts the weight on the device: as the checkpoint has it, or by quantising what that has.
  virtual void load() = 0;
  // What Transformers expects the weight to take.
  virtual Bytes expected_bytes() const = 0;

  std::int64_t inputs = 0;
  std::int64_t outputs = 0;

 protected:
  models::Parameter& weight() const { return *parameters.front(); }
  sim::Tensor bias() const { return parameters.size() > 1 ? parameters[1]->tensor : sim::Tensor(); }

  sim::Tensors scales_;
};

// bitsandbytes' replace_parameter_4bit, for a stack of experts: it is dequantised when it is first
// read in a call of `module`. The result loads it, and holds its scales.
std::shared_ptr<QuantisedLinear> quantise_stack(models::Module& module,
                                                const models::SharedParameter& stack,
                                                const Job& job);

// Replaces the layer of `module`, which is linear, by that of the job's quantisation.
QuantisedLinear& quantise_layer(models::Module& module, const Job& job);

}  // namespace dryfit::training
