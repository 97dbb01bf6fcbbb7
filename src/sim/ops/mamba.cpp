// The causal-conv1d package, and Mamba 2's scans from mamba_ssm/ops/triton/ssd_combined.py. A scan
// keeps little for backward, which computes the states of its chunks again.

#include <bit>

#include "sim/autograd.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// The kernels take the channels or the positions innermost.
Tensor for_causal_conv(const Tensor& x) {
  return x.layout().strides[1] == 1 || x.layout().strides[2] == 1 ? x : contiguous(x);
}

// Gradients of parameters of a few numbers for each channel or head.
void small_grads(Node& node, std::initializer_list<int> inputs) {
  for (const int i : inputs) {
    if (node.needs(i))
      node.input_grads[i] = filled("grad", node.input(i).shape, node.input(i).dtype);
  }
}

Value causal_conv_rule(Arguments a) {
  const Tensor& weight = a[1].tensor();
  const Tensor bias = a[2].tensor_or_none();
  if (a[0].tensor().rank() != 3 || weight.rank() != 2 || weight.size(0) != a[0].tensor().size(1))
    throw Error("expected [batch, channels, length], and a filter for each channel");
  if (a[4].integer_or(1) != 1) throw Error("the package has no dilation");
  Op op(a[0].tensor(), weight, bias);
  const Tensor x = for_causal_conv(detach(a[0].tensor()));
  Tensor result = pointwise("causal_conv1d", x);
  for (const Tensor* operand : {&x, &weight, &bias}) op.save(*operand);
  return op.done(std::move(result), [](Node& node) {
    const Tensor& input = node.saved[0];
    const Tensor grad = for_causal_conv(node.grad());
    const Tensor input_grad = pointwise("grad", input);
    small_grads(node, {1, 2});
    // The extension lays the gradient out as the input is.
    if ((grad.layout().strides[1] == 1) != (input.layout().strides[1] == 1))
      pointwise("contiguous", grad);
    if (node.needs(0)) node.input_grads[0] = input_grad;
  });
}

struct Scan {
  std::int64_t batch, length, heads, head_dim, groups, state_size, chunk;

  static Scan from(const Shape& s) { return {s[0], s[1], s[2], s[3], s[4], s[5], s[6]}; }
  Shape sizes() const { return {batch, length, heads, head_dim, groups, state_size, chunk}; }

  std::int64_t chunks() const { return ceil_div(length, chunk); }
  Shape values() const { return {batch, length, heads, head_dim}; }
  Shape steps() const { return {batch, heads, chunks(), chunk}; }
  Shape states() const { return {batch, chunks(), heads, head_dim, state_size}; }
  Shape scores() const { return {batch, chunks(), groups, chunk, chunk}; }
  Shape projections() const { return {batch, length, groups, state_size}; }

  // A group's heads are shared among this many programs, whose results are then summed.
  std::int64_t splits() const {
    const std::int64_t wanted = ceil_div(
        steps().without(3).numel(), std::max<std::int64_t>(state().platform.multiprocessors, 1));
    return ceil_div(heads / groups, std::min(wanted, heads / groups));
  }
  double flops() const {
    return static_cast<double>(values().numel()) * static_cast<double>(2 * chunk + 4 * state_size);
  }
};

Scan checked(const Scan& scan) {
  if (std::ranges::any_of(scan.sizes(),
                          [](std::int64_t size) { return size < 1 || size > kLargestTensor; }) ||
      scan.heads % scan.groups != 0)
    throw Error("the operands' shapes do not agree");
  return scan;
}

Tensor scan_floats(const Shape& shape) { return filled("scan", shape, DType::Float32); }
Tensor summed_along(const Tensor& x, int dim) {
  return summed("scan", x, Dims().set(dim), false, x.dtype());
}

// In the order in which they are allocated.
struct Scanned {
  Tensor steps, decays, states, last_state, result;
  Tensor ungated;  // where there is a gate
};

// _mamba_chunk_scan_combined_fwd.
Scanned scan_forward(const Scan& scan, const Tensor& x, bool gated) {
  Scanned out;
  out.steps = scan_floats(scan.steps());
  out.decays = scan_floats(scan.steps());
  {
    const Tensor within_chunks = scan_floats(scan.states());
    out.states = pointwise("chunk states", within_chunks, x.dtype());
    out.last_state = scan_floats(scan.states().without(1));
  }
  const Tensor scores = scan_floats(scan.scores());
  out.result = empty("scan", scan.values(), x.dtype());
  if (gated) out.ungated = empty_like("scan", out.result);
  launch("scan", {&x, &scores, &out.states}, {&out.result}, scan.flops());
  return out;
}

// _mamba_chunk_scan_combined_bwd, once it has room for the gradients of B, C and dt. It makes that
// of x unless that is given, and returns the gated result if there is a gate.
Tensor scan_backward(const Scan& scan, const Tensor& x, const Tensor& dt, Tensor grad,
                     Tensor& x_grad, bool gated) {
  constexpr std::int64_t kSmallestBlock = 32;
  constexpr std::int64_t kSmallestStateBlock = 64;
  const std::int64_t blocks = ceil_div(scan.chunk, kSmallestBlock);
  const Tensor dt_copy = pointwise("clone", dt);
  const Tensor steps = scan_floats(scan.steps());
  const Tensor decays = scan_floats(scan.steps());
  const Tensor scores = scan_floats(scan.scores());
  Tensor states = scan_floats(scan.states());
  Tensor passed = scan_floats(scan.states());
  const Tensor last_state = scan_floats(scan.states().without(1));
  states = std::move(passed);
  Tensor gated_result;
  if (gated) {
    gated_result = pointwise("scan", x);
    grad = pointwise("grad", grad);
  }

  Tensor state_grads = scan_floats(scan.states());
  {
    const Tensor narrow_grads = pointwise("grad", state_grads, x.dtype());
    const Tensor narrow_states = to(states, x.dtype());
    scan_floats(
        scan.steps().with(3, ceil_div(scan.head_dim * scan.state_size, kSmallestStateBlock)));
    state_grads = narrow_grads;
    states = narrow_states;
  }
  if (!x_grad) x_grad = empty_like("grad", x);
  launch("scan grad", {&x, &grad, &scores, &state_grads}, {&x_grad}, 3 * scan.flops());
  const Tensor step_grads = scan_floats(scan.steps());
  const Tensor next_decay_grads = scan_floats(scan.steps());
  const Tensor b_grad = summed_along(scan_floats(scan.projections().inserted(2, scan.splits())), 2);
  const Tensor earlier_decay_grads = scan_floats(scan.steps());
  const Tensor c_grad = summed_along(scan_floats(scan.projections().inserted(2, scan.splits())), 2);
  const Tensor score_grads = summed_along(scan_floats(scan.scores().inserted(2, scan.splits())), 2);
  Tensor reversed = flip(earlier_decay_grads);
  reversed = pointwise("cumsum", reversed);
  reversed = flip(reversed);
  const Tensor decay_grads = summed_along(scan_floats(scan.steps().inserted(3, blocks)), 3);
  pointwise("add", next_decay_grads, reversed);
  return gated_result;
}

void chunk_scan_derivative(Node& node) {
  const Tensor& grad = node.grad();
  const Tensor state_grad =
      node.argument(0) != 0 ? scan_floats(Scan::from(node.sizes).states().without(1)) : Tensor();
  const Tensor rows = grad.layout().strides[-1] == 1 ? grad : contiguous(grad);
  std::array<Tensor, 5> grads;
  for (const int i : {3, 4, 1}) grads[i] = empty_like("grad", node.saved[i]);
  scan_backward(Scan::from(node.sizes), node.saved[0], node.saved[1], rows, grads[0], false);
  for (const int i : {0, 1, 3, 4}) {
    if (node.needs(i)) node.input_grads[i] = grads[i];
  }
  small_grads(node, {2, 5, 6});
}

Value chunk_scan_rule(Arguments a) {
  const std::array inputs = {a[0].tensor(),        a[1].tensor(), a[2].tensor(),
                             a[3].tensor(),        a[4].tensor(), a[6].tensor_or_none(),
                             a[7].tensor_or_none()};
  const Tensor& x = inputs[0];
  const Tensor& b = inputs[3];
  if (x.rank() != 4 || b.rank() != 4 || inputs[4].shape() != b.shape() ||
      inputs[1].shape() != x.shape().without(3))
    throw Error("the operands' shapes do not agree");
  if (!a[8].is_none() || b.layout().strides[3] != 1)
    throw Error("an initial state, and a strided B, are not modelled");
  const Scan scan =
      checked({x.size(0), x.size(1), x.size(2), x.size(3), b.size(2), b.size(3), a[5].integer()});
  Op op(inputs);
  Scanned out = scan_forward(scan, x, false);
  out.steps.reset();
  out.states.reset();
  for (const Tensor& input : inputs) op.save(input);
  op.save_result(out.result);
  op.save(out.decays);
  op.note(scan.sizes());
  const Tensor result = op.done(out.result, chunk_scan_derivative, flag_from(a[11]));
  return flag_from(a[11]) ? Value(List{result, out.last_state}) : result;
}

// Inputs of the whole mixer, which are also the first of what it saves.
enum MixerInput : std::uint8_t {
  kProjected,
  kFilters,
  kFilterBias,
  kStepBias,
  kA,
  kD,
  kNormWeight,
  kOutWeight,
  kOutBias,
  kMixerInputs
};

// The part of the projection that is convolved. The kernel wants its rows aligned.
Tensor aligned_channels(const Tensor& projected, std::int64_t channels) {
  const Tensor part = narrow(projected, 2, channels);
  return part.layout().strides[1] % 8 == 0 ? part : contiguous(part);
}

// x, B and C side by side.
Tensor convolved_channels(const Tensor& projected, std::int64_t channels) {
  return pointwise("causal_conv1d", aligned_channels(projected, channels));
}

Tensor as_heads(const Scan& scan, const Tensor& convolved) {
  return reshape(narrow(convolved, 2, scan.heads * scan.head_dim), scan.values());
}

// The weight's gradient is summed by blocks of rows (_layer_norm_bwd in layernorm_gated.py).
Tensor gated_norm_backward(const Scan& scan, const Tensor& grad, DType dtype) {
  const std::int64_t width = scan.heads * scan.head_dim;
  const auto block =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(width / scan.groups)));
  const std::int64_t warps = std::clamp<std::int64_t>(block / 256, 1, 8);
  Tensor input_grad = pointwise("grad", grad, dtype);
  summed_along(
      scan_floats(
          {ceil_div(state().platform.multiprocessors * ceil_div(4, warps), scan.groups), width}),
      0);
  return input_grad;
}

void mixer_derivative(Node& node) {
  const Scan scan = Scan::from(node.sizes);
  const Tensor& projected = node.saved[kProjected];
  const Tensor& weight = node.saved[kOutWeight];
  const Tensor& scanned = node.saved[kMixerInputs];
  const std::int64_t channels = node.saved[kFilters].size(0);
  const bool has_norm = static_cast<bool>(node.saved[kNormWeight]);

  const Tensor normalised = empty_like("norm", scanned);
  const Tensor convolved = convolved_channels(projected, channels);
  const Tensor projected_grad = empty_like("grad", projected);
  const Tensor convolved_grad = empty_like("grad", convolved);
  const Tensor unnormalised_grad = linear(node.grad(), transpose(weight, 0, 1));
  const Tensor grad =
      has_norm ? gated_norm_backward(scan, unnormalised_grad, scanned.dtype()) : unnormalised_grad;
  Tensor x_grad = convolved_grad;
  const Tensor gated = scan_backward(scan, as_heads(scan, convolved),
                                     narrow(projected, 2, scan.heads), grad, x_grad, !has_norm);
  const std::int64_t tokens = scan.batch * scan.length;
  Tensor mixed = to(has_norm ? normalised : gated, weight.dtype());
  const Tensor weight_grad =
      gemm(weight.shape(), reshape(node.grad(), {tokens, weight.size(0)}), mixed, tokens);
  mixed.reset();
  weight_grad->is_view = true;
  if (node.needs(kOutBias)) node.input_grads[kOutBias] = sum_to(node.grad(), {weight.size(0)});
  const Tensor inputs = aligned_channels(projected, channels);
  const Tensor outputs_grad = aligned_channels(convolved_grad, channels);
  const Tensor inputs_grad = aligned_channels(projected_grad, channels);
  launch("grad", {&inputs, &outputs_grad}, {&inputs_grad});
  if (node.needs(kProjected)) node.input_grads[kProjected] = projected_grad;
  if (node.needs(kOutWeight)) node.input_grads[kOutWeight] = weight_grad;
  small_grads(node, {kFilters, kFilterBias, kStepBias, kA, kD, kNormWeight});
  node.grad().reset();  // a Python function lets go of it before the engine casts its results
}

Scan scan_of_mixer(std::span<const Tensor> inputs, Arguments a) {
  const Tensor& projected = inputs[kProjected];
  const Tensor& weight = inputs[kOutWeight];
  if (!a[7].is_none() || flag_from(a[9]) || !weight)
    throw Error("states, and a mixer with no output projection, are not modelled");
  if (projected.rank() != 3 || inputs[kFilters].rank() != 2 || inputs[kD].rank() != 1 ||
      weight.rank() != 2)
    throw Error("the operands' shapes do not agree");
  if (!state().autocast && weight.dtype() != projected.dtype())
    throw Error("the output projection has another dtype");
  const std::int64_t heads = inputs[kD].size(0);
  const std::int64_t width = checked_mul(heads, bounded(a[15].integer()));
  const std::int64_t groups = std::max<std::int64_t>(a[16].integer_or(1), 1);
  const std::int64_t channels = inputs[kFilters].size(0);
  if (projected.size(2) != width + channels + heads || weight.size(1) != width)
    throw Error("a projection with parts beyond the gate, x, B, C and dt is not modelled");
  return checked({projected.size(0), projected.size(1), heads, a[15].integer(), groups,
                  (channels - width) / groups / 2, a[6].integer()});
}

// MambaSplitConv1dScanCombinedFn: the convolution, the scan, the gated norm and the output
// projection.
Value mixer_rule(Arguments a) {
  std::array inputs = {a[0].tensor(),          a[1].tensor(),          a[2].tensor_or_none(),
                       a[3].tensor(),          a[4].tensor(),          a[5].tensor(),
                       a[11].tensor_or_none(), a[13].tensor_or_none(), a[14].tensor_or_none()};
  const Scan scan = scan_of_mixer(inputs, a);
  const bool has_norm = static_cast<bool>(inputs[kNormWeight]);
  Op op(inputs);
  Tensor result, scanned, deviations;
  {
    const auto inside = no_grad();
    const Tensor convolved = convolved_channels(inputs[kProjected], inputs[kFilters].size(0));
    Scanned out = scan_forward(scan, as_heads(scan, convolved), !has_norm);
    scanned = has_norm ? out.result : out.ungated;
    result = reshape(std::exchange(out.result, {}),
                     {scan.batch, scan.length, scan.heads * scan.head_dim});
    if (has_norm) {
      result = pointwise("norm", result);
      deviations = scan_floats({scan.batch, scan.length, scan.groups});
    }
    if (const std::optional<DType> half = state().autocast) {
      Tensor narrow_result = to(result, *half);
      for (const int i : {kOutWeight, kOutBias}) {
        if (inputs[i]) inputs[i] = to(inputs[i], *half);
      }
      result = std::move(narrow_result);
    }
    result = linear(result, inputs[kOutWeight], inputs[kOutBias]);
  }
  for (const Tensor& input : inputs) op.save(input);
  op.save(scanned);
  op.save(deviations);
  op.note(scan.sizes());
  return op.done(std::move(result), mixer_derivative);
}

constexpr auto kMambaRules = std::to_array<Rule>({
    {"causal_conv1d_fn", "hidden_states weight bias activation dilation", causal_conv_rule},
    {"mamba_chunk_scan_combined",
     "hidden_states dt A B C chunk_size D dt_bias initial_states dt_softplus dt_limit "
     "return_final_states",
     chunk_scan_rule},
    {"mamba_split_conv1d_scan_combined",
     "zxbcdt conv1d_weight conv1d_bias dt_bias A D chunk_size initial_states dt_limit "
     "return_final_states activation "
     "rmsnorm_weight rmsnorm_eps outproj_weight outproj_bias headdim ngroups norm_before_gate",
     mixer_rule},
});

}  // namespace

Rules mamba_rules() { return kMambaRules; }

}  // namespace dryfit::sim
