// Mamba 1's functions from mamba_ssm/ops/selective_scan_interface.py, and what their extension
// allocates (csrc/selective_scan/selective_scan.cpp). It never holds the state of each token.

#include "sim/autograd.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// The extension takes the positions innermost.
Tensor with_dense_rows(const Tensor& x) {
  return !x || x.layout().strides[-1] == 1 ? x : contiguous(detach(x));
}

// u, delta and z are [batch, channels, length], and b and c [batch, states, length].
struct SelectiveOperands {
  Tensor u, delta, a, b, c, z;

  double flops() const {
    return 6 * static_cast<double>(u.numel()) * static_cast<double>(a.size(1));
  }

  void check() const {
    if (u.rank() != 3 || a.rank() != 2 || delta.shape() != u.shape() || z.shape() != u.shape() ||
        a.size(0) != u.size(1) || b.shape() != u.shape().with(1, a.size(1)) ||
        c.shape() != b.shape())
      throw Error("the operands' shapes do not agree");
    for (const Tensor* other : {&delta, &b, &c, &z}) {
      if (other->dtype() != u.dtype())
        throw Error(
            "mamba-ssm refuses operands of mixed dtypes. Load the weights in half precision");
    }
  }
};

// In the order in which they are allocated.
struct SelectiveResults {
  Tensor gated, ungated, states;
};

// selective_scan_fwd, which keeps the state after each chunk.
SelectiveResults selective_forward(const SelectiveOperands& in) {
  constexpr std::int64_t kChunk = 2048;
  in.check();
  SelectiveResults out;
  out.gated = empty_like("scan", in.z);
  out.ungated = empty_like("scan", in.delta);
  out.states = empty(
      "scan", Shape{in.u.size(0), in.u.size(1), ceil_div(in.u.size(2), kChunk), 2 * in.a.size(1)},
      DType::Float32);
  launch("scan", {&in.u, &in.delta, &in.z}, {&out.gated, &out.ungated, &out.states}, in.flops());
  return out;
}

// selective_scan_bwd, once it has room for the gradient of z. It sums those of b and c in fp32.
SelectiveOperands selective_backward(const SelectiveOperands& in, const Tensor& grad) {
  SelectiveOperands grads;
  grads.u = empty_like("grad", in.u);
  grads.delta = empty_like("grad", in.delta);
  grads.a = pointwise("grad", in.a);
  const Tensor b_sums = pointwise("grad", in.b, DType::Float32);
  const Tensor c_sums = pointwise("grad", in.c, DType::Float32);
  launch("scan grad", {&in.u, &in.delta, &in.z, &grad}, {&grads.u, &grads.delta}, 3 * in.flops());
  grads.b = to(b_sums, in.b.dtype());
  grads.c = to(c_sums, in.c.dtype());
  return grads;
}

// SelectiveScanFn. Its inputs are u, delta, A, B, C, D, z and delta's bias.
void selective_scan_derivative(Node& node) {
  const auto& saved = node.saved;
  const Tensor grad = with_dense_rows(node.grad());
  const Tensor z_grad = empty_like("grad", saved[6]);
  const SelectiveOperands grads =
      selective_backward({saved[0], saved[1], saved[2], saved[3], saved[4], saved[6]}, grad);
  const std::array all = {grads.u, grads.delta, grads.a, grads.b,
                          grads.c, Tensor(),    z_grad,  Tensor()};
  for (int i = 0; i < node.input_count; ++i) {
    if (node.needs(i)) node.input_grads[i] = all.at(i) ? all.at(i) : pointwise("grad", saved[i]);
  }
}

Value selective_scan_rule(Arguments a) {
  std::array inputs = {a[0].tensor(), a[1].tensor(),         a[2].tensor(), a[3].tensor(),
                       a[4].tensor(), a[5].tensor_or_none(), a[6].tensor(), a[7].tensor_or_none()};
  if (flag_from(a[9])) throw Error("the last state is not modelled");
  Op op(inputs);
  for (const int i : {0, 1, 3, 4, 6}) {
    if (inputs.at(i).rank() != 3) throw Error("the operands' shapes do not agree");
    inputs.at(i) = with_dense_rows(inputs.at(i));
  }
  const SelectiveResults out =
      selective_forward({inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], inputs[6]});
  for (const Tensor& input : inputs) op.save(input);
  op.save(out.states);
  op.save(out.ungated);
  return op.done(out.gated, selective_scan_derivative);
}

// What MambaInnerFn saves, of which the first are its inputs.
enum InnerTensor : std::uint8_t {
  kXz,
  kConvWeight,
  kConvBias,
  kXProjWeight,
  kDeltaProjWeight,
  kOutProjWeight,
  kInnerA,
  kInnerD,
  kDeltaBias,
  kXDouble,  // x_proj's result: delta's low rank, B and C
  kInnerB,
  kInnerC,
  kUngated
};

// Of x or z.
Tensor half_of(const Tensor& xz) { return narrow(xz, 1, xz.size(1) / 2); }

// rearrange(x, "b d l -> (b l) d"), which may copy.
Tensor by_token(const Tensor& x) {
  return reshape(transpose(x, 1, 2), {x.size(0) * x.size(2), x.size(1)});
}

// weight @ rows.t(), as a view of the shape of `like`.
Tensor with_channels_outermost(const Tensor& weight, const Tensor& rows, const Tensor& like) {
  const Shape shape = {like.size(1), like.size(0), like.size(2)};
  return transpose(gemm(shape, weight, rows, weight.numel() / like.size(1)), 0, 1);
}

void mamba_inner_derivative(Node& node) {
  const auto& saved = node.saved;
  const Tensor grad = with_dense_rows(node.grad());
  const Tensor z = half_of(saved[kXz]);
  const std::int64_t tokens = z.size(0) * z.size(2);
  const auto product_for = [&](InnerTensor weight, const Tensor& a, const Tensor& b) {
    Tensor result = gemm(saved[weight].shape(), a, b, tokens);
    result->is_view = true;  // of einsum's bmm
    return result;
  };

  const Tensor convolved = pointwise("causal_conv1d", z);
  const Tensor delta = with_channels_outermost(saved[kDeltaProjWeight], saved[kXDouble], z);
  const Tensor xz_grad = empty_like("grad", saved[kXz]);
  const Tensor grad_rows = reshape(grad, {tokens, grad.size(2)});
  const Tensor scan_grad = with_channels_outermost(saved[kOutProjWeight], grad_rows, z);
  const Tensor gated = empty_like("scan", saved[kUngated]);
  SelectiveOperands grads = selective_backward(
      {convolved, delta, saved[kInnerA], saved[kInnerB], saved[kInnerC], z}, scan_grad);

  std::array<Tensor, kXDouble> all;
  all[kXz] = xz_grad;
  all[kInnerA] = grads.a;
  all[kOutProjWeight] = product_for(kOutProjWeight, grad_rows, gated);
  const Tensor double_grad = empty_like("grad", saved[kXDouble]);
  for (Tensor* part : {&grads.b, &grads.c}) {
    *part = contiguous(by_token(*part));
    in_place("copy", double_grad, *part);
    part->reset();
  }
  all[kDeltaProjWeight] = product_for(kDeltaProjWeight, grads.delta, saved[kXDouble]);
  gemm({tokens, saved[kDeltaProjWeight].size(1)}, grads.delta, saved[kDeltaProjWeight], z.size(1));
  grads.u = reshape(transpose(grads.u, 0, 1), {z.size(1), tokens});
  all[kXProjWeight] = product_for(kXProjWeight, double_grad, by_token(convolved));
  gemm(grads.u, saved[kXProjWeight], double_grad, double_grad.size(1));
  launch("grad", {&z, &grads.u}, {&xz_grad});
  for (int i = 0; i < node.input_count; ++i) {
    if (node.needs(i)) node.input_grads[i] = all.at(i) ? all.at(i) : pointwise("grad", saved[i]);
  }
  node.grad().reset();  // a Python function lets go of it before the engine casts its results
}

void check_inner(std::span<const Tensor> in) {
  const auto is_matrix = [&](InnerTensor which) { return in[which].rank() == 2; };
  if (in[kXz].rank() != 3 || in[kXz].numel() == 0 || !is_matrix(kInnerA) ||
      !is_matrix(kDeltaProjWeight) || !is_matrix(kOutProjWeight))
    throw Error("the operands' shapes do not agree");
  const std::int64_t channels = in[kInnerA].size(0);
  const std::int64_t doubled = in[kDeltaProjWeight].size(1) + 2 * in[kInnerA].size(1);
  if (in[kXz].size(1) != 2 * channels || in[kDeltaProjWeight].size(0) != channels ||
      in[kOutProjWeight].size(1) != channels ||
      in[kXProjWeight].shape() != Shape{doubled, channels})
    throw Error("the operands' shapes do not agree");
}

// MambaInnerFn: the convolution, the small projections, the scan and the output projection. Its
// backward pass computes the first two again.
Value mamba_inner_rule(Arguments a) {
  std::array in = {a[0].tensor(), a[1].tensor(),          a[2].tensor_or_none(),
                   a[3].tensor(), a[4].tensor(),          a[5].tensor(),
                   a[7].tensor(), a[10].tensor_or_none(), a[11].tensor_or_none()};
  // It is added in place, and otherwise takes no part.
  if (a[6].tensor_or_none().requires_grad())
    throw Error("mamba-ssm cannot train the output's bias");
  if (!a[8].is_none() || !a[9].is_none()) throw Error("a fixed B or C is not modelled");
  check_inner(in);
  Op op(in);
  Tensor x_double, result;
  SelectiveOperands operands;
  SelectiveResults out;
  {
    const auto inside = no_grad();
    for (const int i : {kXProjWeight, kDeltaProjWeight, kOutProjWeight}) {
      in.at(i) = to(in.at(i), state().autocast.value_or(in.at(i).dtype()));
      if (in.at(i).dtype() != in[kXz].dtype()) throw Error("a projection has another dtype");
    }
    in[kXz] = with_dense_rows(in[kXz]);
    operands.z = half_of(in[kXz]);
    operands.a = in[kInnerA];
    operands.u = pointwise("causal_conv1d", operands.z);
    x_double = linear(by_token(operands.u), in[kXProjWeight]);
    operands.delta = with_channels_outermost(in[kDeltaProjWeight], x_double, operands.z);
    for (Tensor* part : {&operands.b, &operands.c}) {
      *part = compute("contiguous", operands.z.shape().with(1, operands.a.size(1)),
                      x_double.dtype(), {&x_double});
    }
    out = selective_forward(operands);
    operands.u.reset();
    operands.delta.reset();
    // should_fold in matmul sees a trained weight even here.
    const Tensor& weight = in[kOutProjWeight];
    result =
        linear(weight.requires_grad() ? by_token(out.gated) : transpose(out.gated, 1, 2), weight);
    result =
        alias(result, contiguous_layout({out.gated.size(0), out.gated.size(2), weight.size(0)}));
    out.gated.reset();
  }
  for (const Tensor& input : in) op.save(input);
  for (const Tensor* kept : {&x_double, &operands.b, &operands.c, &out.ungated, &out.states})
    op.save(*kept);
  return op.done(std::move(result), mamba_inner_derivative);
}

constexpr auto kSelectiveScanRules = std::to_array<Rule>({
    {"selective_scan_fn",
     "hidden_states dt A B C D z delta_bias delta_softplus return_last_state use_mambapy "
     "use_associative_scan",
     selective_scan_rule},
    {"mamba_inner_fn",
     "xz conv1d_weight conv1d_bias x_proj_weight delta_proj_weight out_proj_weight out_proj_bias A "
     "B C D delta_bias delta_softplus",
     mamba_inner_rule},
});

}  // namespace

Rules selective_scan_rules() { return kSelectiveScanRules; }

}  // namespace dryfit::sim
