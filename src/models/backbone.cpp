#include "models/backbone.h"

#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

// 0.5 * x * (1 + tanh(c * (x + 0.044715 * x ** 3))), an operator at a time.
Tensor spelled_out_gelu(const Tensor& x) {
  const Tensor half = scale(x);
  Tensor inner = pow(x);
  inner = scale(inner);
  inner = x + inner;
  inner = scale(inner);
  inner = tanh(inner);
  inner = add_scalar(inner);
  return half * inner;
}

}  // namespace

KvCache* Parts::cache_in(Output& output) const {
  if (hooks.cache != nullptr) return hooks.cache;
  const bool checkpoints = job.checkpointing != Checkpointing::Off && state().training;
  return job.use_cache && !checkpoints ? &output.cache : nullptr;
}

Tensor activate(Activation activation, const Tensor& x) {
  switch (activation) {
    case Activation::Silu:
      return silu(x);
    case Activation::Gelu:
      return gelu(x);
    case Activation::Relu:
      return relu(x);
    case Activation::GeluNew:
      break;
  }
  return spelled_out_gelu(x);
}

Tensor heads_first(const Tensor& x, std::int64_t heads) {
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

}  // namespace dryfit::models
