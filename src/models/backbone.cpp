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

Tensor Backbone::embed(const Tensor& ids) const {
  Tensor embeddings = (*embedding)(ids);
  if (parts_.hooks.embeddings_require_grad) require_grad(embeddings);
  return embeddings;
}

Tensor Backbone::run_block(Block block, const Tensor& input) const {
  const auto run = parts_.hooks.run_block;
  return run != nullptr ? run(std::move(block), input) : block(input);
}

Tensor Backbone::activate(const Tensor& x) const {
  switch (config_.activation) {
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

Tensor Backbone::split_heads(const Tensor& x) const {
  return reshape(x, {x.size(0), x.size(1), x.size(2) / config_.head_dim, config_.head_dim});
}

}  // namespace dryfit::models
