#pragma once

#include <map>

#include "sim/tensor.h"

namespace dryfit::sim {

// torch.autocast, for a scope. The 16-bit copy of a trainable fp32 weight is cached until it ends;
// a frozen weight is copied anew at every use.
class Autocast {
 public:
  explicit Autocast(std::optional<DType> dtype)
      : dtype_(state().autocast, dtype), installed_(current_, this) {}

  // An operand of an operator that autocast runs in 16 bits. Cast the last operand first.
  static Tensor lowered(const Tensor& tensor);
  // An operand of one that it runs in fp32.
  static Tensor widened(const Tensor& tensor);

 private:
  static inline thread_local Autocast* current_ = nullptr;
  Scoped<std::optional<DType>> dtype_;
  Scoped<Autocast*> installed_;
  std::map<std::pair<TensorId, const Node*>, Tensor> cache_;  // a placeholder has only its node
};

}  // namespace dryfit::sim
