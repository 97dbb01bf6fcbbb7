// flash-linear-attention's chunk_gated_delta_rule, from fla/ops/gated_delta_rule. Its tensors are
// [batch, length, heads, head_dim], and it keeps a state for each chunk only while a pass runs.

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

constexpr std::int64_t kDeltaChunk = 64;

enum DeltaSaved : std::uint8_t {
  kQuery,
  kQueryNorms,
  kKey,
  kKeyNorms,
  kValue,
  kGate,
  kBeta,
  kInverse
};

// For each head of the values.
Tensor like_keys(const char* op, const Tensor& key, const Tensor& value) {
  return compute(op, value.shape().with(3, key.size(3)), key.dtype(), {&key});
}

Tensor chunk_states(const char* op, const Tensor& key, const Tensor& value) {
  Tensor states = empty(op,
                        Shape{key.size(0), ceil_div(key.size(1), kDeltaChunk), value.size(2),
                              key.size(3), value.size(3)},
                        key.dtype());
  launch(op, {&key, &value}, {&states},
         8.0 * static_cast<double>(value.numel()) * static_cast<double>(key.size(3)));
  return states;
}

// The arguments say whether it normalised the queries and keys, whether autocast was on, and
// whether it returned the last state.
void gated_delta_derivative(Node& node) {
  const Tensor& key = node.saved[kKey];
  const Tensor& value = node.saved[kValue];
  const Tensor state_grad =
      node.argument(2) != 0
          ? filled("state grad", {key.size(0), value.size(2), key.size(3), value.size(3)},
                   DType::Float32)
          : Tensor();
  const Tensor grad = contiguous(node.grad());
  std::array<Tensor, 5> grads;
  {
    const Tensor w = like_keys("delta rule", key, value);
    const Tensor u = pointwise("delta rule", value);
    const Tensor states = chunk_states("chunk states", key, value);
    const Tensor new_values = pointwise("delta rule", u);
    Tensor value_grad = pointwise("grad", grad);
    const Tensor state_grads = chunk_states("grad", key, value);
    value_grad = pointwise("grad", value_grad);
    grads[0] = like_keys("grad", node.saved[kQuery], value);
    grads[1] = like_keys("grad", key, value);
    grads[2] = pointwise("grad", value);
    grads[4] = pointwise("grad", node.saved[kBeta]);
    grads[3] = pointwise("grad", node.saved[kGate]);
    const std::int64_t group = value.size(2) / key.size(2);
    for (int i = 0; i < 2 && group > 1; ++i) {
      const DType dtype = node.argument(1) != 0 ? DType::Float32 : key.dtype();
      grads[i] = summed("grad", reshape(grads[i], key.shape().inserted(3, group)), Dims().set(3),
                        false, dtype);
    }
    value_grad.reset();
    grads[3] = pointwise("grad", grads[3]);
  }
  for (int i = 0; i < 2 && node.argument(0) != 0; ++i) {
    grads[i] = pointwise("grad", grads[i], key.dtype());
    grads[i]->is_view = true;
  }
  for (int i = 0; i < std::ssize(grads); ++i) {
    if (node.needs(i)) node.input_grads[i] = to(grads[i], node.input(i).dtype);
  }
}

void check_gated_delta(std::span<const Tensor> inputs, Arguments a) {
  const Tensor& key = inputs[1];
  const Tensor& value = inputs[2];
  if (key.rank() != 4 || value.rank() != 4 || key.numel() == 0 || value.numel() == 0 ||
      inputs[0].shape() != key.shape() || value.size(0) != key.size(0) ||
      value.size(1) != key.size(1) || value.size(2) % key.size(2) != 0 ||
      inputs[3].shape() != value.shape().without(3) || inputs[4].shape() != inputs[3].shape())
    throw Error("the operands' shapes do not agree");
  if (a[5].integer_or(kDeltaChunk) != kDeltaChunk || !a[6].is_none() || !a[9].is_none())
    throw Error("another chunk_size, an initial state and packed sequences are not modelled");
}

Value gated_delta_rule(Arguments a) {
  std::array<Tensor, 5> inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = a[i].tensor();
  check_gated_delta(inputs, a);
  const bool returns_state = flag_from(a[7]);
  const bool normalises = flag_from(a[8]);
  Op op(inputs);
  std::array<Tensor, kInverse + 1> saved;
  Tensor result;
  Tensor last_state;
  {
    for (Tensor& input : inputs) input = contiguous(detach(input));
    const auto& [query, key, value, gate, beta] = inputs;
    saved = {query, {}, key, {}, value, {}, beta};
    for (const int i : {kQuery, kKey}) {
      if (!normalises) continue;
      saved[i] = pointwise("l2norm", saved[i]);
      saved[i + 1] = empty("norms", key.shape().without(3), DType::Float32);
    }
    saved[kGate] = pointwise("cumsum", gate, DType::Float32);
    saved[kInverse] =
        compute("delta rule", value.shape().with(3, kDeltaChunk), key.dtype(), {&key, &beta});
    Tensor blocks = empty("delta rule", value.shape().with(3, kDeltaChunk / 2), DType::Float32);
    const Tensor w = like_keys("delta rule", key, value);
    const Tensor u = pointwise("delta rule", value);
    blocks.reset();
    const Tensor states = chunk_states("chunk states", key, value);
    if (returns_state) last_state = filled("state", states.shape().without(1), DType::Float32);
    const Tensor new_values = pointwise("delta rule", u);
    result =
        compute("gated delta rule", value.shape(), value.dtype(), {&query, &states, &new_values});
  }
  result = to(result, inputs[0].dtype());
  inputs = {};
  for (const Tensor& tensor : saved) op.save(tensor);
  result = op.done(std::move(result), gated_delta_derivative, normalises,
                   state().autocast.has_value(), returns_state);
  return List{result, last_state};
}

constexpr std::array kGatedDeltaRules = {
    Rule{"chunk_gated_delta_rule",
         "query key value g beta chunk_size initial_state output_final_state "
         "use_qk_l2norm_in_kernel cu_seqlens",
         gated_delta_rule}};

}  // namespace

Rules gated_delta_rules() { return kGatedDeltaRules; }

}  // namespace dryfit::sim
