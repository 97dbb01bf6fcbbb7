// _templated_ring_attention and its backward, from
// torch/distributed/tensor/experimental/_context_parallel/_attention.py.
//
// A rank holds a piece from each end of the sequence. It attends to its own keys, and then to each
// other rank's: with all its queries to half of an earlier rank's keys, and with half its queries
// to all of a later rank's. The partial results are merged in fp32.

#include "sim/ring_attention.h"

#include <algorithm>

#include "sim/autocast.h"
#include "sim/autograd.h"
#include "sim/ops.h"
#include "sim/sdpa.h"

namespace dryfit::sim {
namespace {

enum class KeysOf : std::uint8_t { Own, Earlier, Later };

// A third round of a kind allocates as the second does.
std::vector<KeysOf> rounds_of(const Ring& ring) {
  const std::int64_t others = ring.size - 1;
  const std::int64_t earlier = ring.rank ? *ring.rank % ring.size : others;
  const std::int64_t later = ring.rank ? others - earlier : others;
  std::vector<KeysOf> rounds = {KeysOf::Own};
  rounds.insert(rounds.end(), std::min<std::int64_t>(earlier, 2), KeysOf::Earlier);
  rounds.insert(rounds.end(), std::min<std::int64_t>(later, 2), KeysOf::Later);
  return rounds;
}

// Every round is as much work as the first. A kernel is costed as if it were causal, so the others
// count half by themselves.
Scoped<float> standing_for_ring(const Ring& ring, const std::vector<KeysOf>& rounds) {
  return standing_for(2 * ring.size, std::ssize(rounds) + 1);
}

Tensor half_if(bool halved, const Tensor& x) { return halved ? narrow(x, 2, x.size(2) / 2) : x; }

Tensor ring_buffer(std::int64_t elements, DType dtype) {
  const auto label = labelled(Category::Communication);
  return empty("ring buffer", Shape{elements}, dtype);
}

// The keys and values at hand, and the rotater that brings the next.
class Rotated {
 public:
  Rotated(const Tensor& own_key, const Tensor& own_value, const Ring& ring)
      : key(contiguous(own_key)), value(contiguous(own_value)), ring_(ring) {}

  std::int64_t elements() const { return key.numel() + value.numel(); }

  void take_next() {
    key = alias(received_, key.layout());
    value = alias(received_, value.layout());
  }

  // Returns what was sent.
  Tensor pass_on() {
    Tensor sent = ring_buffer(elements(), key.dtype());
    if (ring_.all_to_all || !received_)
      received_ = ring_buffer(elements() * (ring_.all_to_all ? 1 : ring_.size), key.dtype());
    return sent;
  }

  Tensor key;
  Tensor value;

 private:
  Ring ring_;
  Tensor received_;
};

Tensor attend_in_round(AttentionKernel kernel, KeysOf round, const Tensor& query,
                       const Rotated& at_hand) {
  const bool earlier = round == KeysOf::Earlier;
  return scaled_dot_product_attention(kernel, half_if(round == KeysOf::Later, query),
                                      half_if(earlier, at_hand.key),
                                      half_if(earlier, at_hand.value), {}, round == KeysOf::Own, 0);
}

// _SDPAMerger.step.
Tensor merged_with(const Tensor& sum, const Tensor& block, KeysOf round) {
  Tensor wide = to(block, DType::Float32);
  if (round == KeysOf::Own) return wide;
  Tensor merged = pointwise("sub", wide);
  merged = pointwise("mul", merged);
  merged = pointwise("sub", merged);
  return round == KeysOf::Later ? compute("cat", sum.shape(), sum.dtype(), {&merged}) : merged;
}

// The kernel's backward alone: its forward pass is run only for its graph, and takes no memory.
Tensors gradients_in_round(AttentionKernel kernel, KeysOf round, const Tensor& grad,
                           const Tensor& query, const Rotated& at_hand) {
  const Tensor part = half_if(round == KeysOf::Later, grad);
  const bool earlier = round == KeysOf::Earlier;
  const Scoped engine_hook(state().on_gradient, {});
  const Scoped recording_hook(state().on_first_gradient, {});
  Tensors operands = {half_if(round == KeysOf::Later, query), half_if(earlier, at_hand.key),
                      half_if(earlier, at_hand.value)};
  Tensor result;
  {
    const Scoped silent(state().unwinding, true);
    const Scoped recording(state().grad_enabled, true);
    const Scoped frame(state().frame, nullptr);
    for (Tensor& operand : operands) {
      operand = empty_like("operand", operand);
      require_grad(operand);
    }
    result = scaled_dot_product_attention(kernel, operands[0], operands[1], operands[2], {},
                                          round == KeysOf::Own, 0);
  }
  backward(result, part);
  for (Tensor& operand : operands) operand = std::exchange(grad_of(operand), {});
  return operands;
}

void ring_derivative(Node& node) {
  const auto kernel = static_cast<AttentionKernel>(node.arguments[0]);
  const Ring ring = {node.arguments[1],
                     node.arguments[2] < 0 ? std::nullopt : std::optional(node.arguments[2]),
                     node.arguments[3] != 0};
  const Tensor& query = node.saved[0];
  Tensors sums;
  for (const int i : {0, 1, 2}) sums.push_back(empty_like("grad", node.saved[i], DType::Float32));
  Rotated at_hand(node.saved[1], node.saved[2], ring);
  Tensor sent, sent_sums, received_sums;
  Tensors grads;
  const std::vector<KeysOf> rounds = rounds_of(ring);
  const auto repeated = standing_for_ring(ring, rounds);
  for (const KeysOf& round : rounds) {
    if (round != KeysOf::Own) at_hand.take_next();
    if (&round != &rounds.back()) sent = at_hand.pass_on();
    grads = gradients_in_round(kernel, round, node.grad(), query, at_hand);
    if (round != KeysOf::Own) sent_sums = received_sums;
    for (const int i : {1, 2}) {
      if (round != KeysOf::Own) sums[i] = alias(received_sums, contiguous_layout(sums[i].shape()));
      if (round == KeysOf::Earlier) sums[i] = pointwise("cat", sums[i]);
    }
    sent_sums = ring_buffer(at_hand.elements(), DType::Float32);
    received_sums = ring_buffer(at_hand.elements(), DType::Float32);
    if (round == KeysOf::Later) sums[0] = compute("cat", query.shape(), DType::Float32, {&sums[0]});
  }
  node.input_grads[0] = to(std::exchange(sums[0], {}), query.dtype());
  const Tensor both = to(received_sums, query.dtype());
  for (const int i : {1, 2}) {
    node.input_grads[i] = alias(both, contiguous_layout(sums[i].shape()));
    node.input_grads[i]->is_view = true;
  }
}

Tensor ring_forward(AttentionKernel kernel, const Tensor& query, const Tensor& key,
                    const Tensor& value, const Ring& ring) {
  const auto recording = no_grad();
  Rotated at_hand(key, value, ring);
  Tensor block, sum;
  const std::vector<KeysOf> rounds = rounds_of(ring);
  const auto repeated = standing_for_ring(ring, rounds);
  for (const KeysOf& round : rounds) {
    if (round != KeysOf::Own) at_hand.take_next();
    if (&round != &rounds.back()) at_hand.pass_on();
    block = attend_in_round(kernel, round, query, at_hand);
    sum = merged_with(sum, block, round);
  }
  return to(sum, query.dtype());
}

}  // namespace

Tensor ring_attention(AttentionKernel kernel, const Tensor& query, const Tensor& key,
                      const Tensor& value, const Ring& ring) {
  const Tensor v = Autocast::lowered(value);
  const Tensor k = Autocast::lowered(key);
  const Tensor q = Autocast::lowered(query);
  Op op(q, k, v);
  for (const Tensor* operand : {&q, &k, &v}) op.save(*operand);
  Tensor result = ring_forward(kernel, q, k, v, ring);
  op.save_result(result);
  op.save(empty("log-sum-exp", q.shape().with(3, 1), DType::Float32));
  return op.done(std::move(result), ring_derivative, static_cast<std::int64_t>(kernel), ring.size,
                 ring.rank.value_or(-1), ring.all_to_all);
}

}  // namespace dryfit::sim
