// Reductions and scans. Their derivatives follow PyTorch's FunctionsManual.cpp.

#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// A running mean, sum of squares and count; or a value and its index.
constexpr Bytes kWelfordBytes = 16;
constexpr Bytes kIndexedValueBytes = 16;

// None, or an empty list, is all of them.
Dims reduced_dims(const Value& value, const Tensor& x) {
  Dims dims;
  for (const std::int64_t dim : value.is_none() ? Shape() : dims_from(value, x.rank()))
    dims.set(dim);
  return dims.any() ? dims : ~dims;
}

// A reduction's node has its dimensions as its first argument.
std::int64_t as_argument(Dims dims) { return static_cast<std::int64_t>(dims.to_ulong()); }
Dims dims_of(const Node& node) { return {static_cast<std::uint64_t>(node.arguments[0])}; }

// The result, or its gradient, as it would be with keepdim.
Tensor unreduced(const Node& node, const Tensor& reduced) {
  const Shape& input = node.input(0).shape;
  if (reduced.rank() == input.rank() || reduced.rank() == 0) return reduced;
  return reshape(reduced, reduced_shape(input, dims_of(node), true));
}

// What autocast makes of an operator's `dtype` parameter.
DType accumulated_in(const Tensor& x, std::optional<DType> dtype) {
  if (dtype) return *dtype;
  if (!is_differentiable(x.dtype())) return DType::Int64;
  return state().autocast && is_half(x.dtype()) ? DType::Float32 : x.dtype();
}

std::optional<DType> dtype_if_given(const Value& value) {
  return value.is_none() ? std::nullopt : std::optional(value.dtype());
}

void check_floating(DType dtype) {
  if (!is_floating(dtype)) throw Error("expected floating point numbers, not {}", name_of(dtype));
}

Tensor reduced_by(const char* op, const Tensor& x, Dims dims, bool keepdim, DType dtype,
                  Bytes accumulator) {
  Tensor result = empty(op, reduced_shape(x.shape(), dims, keepdim), dtype);
  run_reduction(op, result, x, dims, accumulator);
  return result;
}

Value sum_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  return sum(x, reduced_dims(a[1], x), flag_from(a[2]), dtype_if_given(a[3]));
}

Value mean_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  check_floating(dtype_from(a[3], x.dtype()));
  return mean(x, reduced_dims(a[1], x), flag_from(a[2]), dtype_if_given(a[3]));
}

// PyTorch's derivatives of products look for zeros among the values.
void refuse_gradient(const Tensor& x) {
  if (Op(x).is_active()) throw Error("its gradient is not modelled");
}

Value prod_rule(Arguments a) {
  refuse_gradient(a[0].tensor());
  return sum_rule(a);
}

void variance_derivative(Node& node) {
  const Tensor& x = node.saved[0];
  Tensor grad = node.grad();
  if (const Tensor& deviation = node.saved[1]; node.saved_count == 2) {
    const Tensor doubled = pointwise("mul", deviation);
    grad = elementwise("div", grad, doubled);
    in_place("masked_fill", grad, compared(deviation));
  }
  const Tensor centre = summed("mean", x, dims_of(node), true, x.dtype());
  const Tensor centred = elementwise("sub", x, centre);
  const Tensor scaled = pointwise("mul", unreduced(node, grad));
  node.input_grads[0] = elementwise("grad", scaled, centred);
}

template <bool Root>
Value variance_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  check_floating(x.dtype());
  const Dims dims = reduced_dims(a[1].as<bool>() != nullptr ? Value() : a[1], x);
  Op op(x);
  op.save(x);
  Tensor result = reduced_by("var", x, dims, flag_from(a[3]), x.dtype(), kWelfordBytes);
  if (Root) op.save_result(result);
  return op.done(std::move(result), variance_derivative, as_argument(dims));
}

// The second argument is the order.
void norm_derivative(Node& node) {
  const Tensor grad = unreduced(node, node.grad());
  if (node.argument(1) == 1) {
    node.input_grads[0] = elementwise("grad", pointwise("sign", node.saved[0]), grad);
    return;
  }
  const Tensor norm = unreduced(node, node.saved[1]);
  const Tensor flat = compared(norm);
  const Tensor direction = elementwise("div", node.saved[0], norm);
  node.input_grads[0] = elementwise("grad", grad, direction);
}

Tensor vector_norm(const Tensor& x, const Value& order, Dims dims, bool keepdim,
                   std::optional<DType> dtype) {
  check_floating(x.dtype());
  const bool euclidean =
      order.is_none() ||
      (order.as<std::string_view>() != nullptr ? order.text() == "fro" : order.number() == 2);
  if (!euclidean && order.number() != 1) refuse_gradient(x);
  Op op(x);
  op.save(x);
  Tensor result = summed("norm", x, dims, keepdim, accumulated_in(x, dtype));
  op.save_result(result);
  return op.done(std::move(result), norm_derivative, as_argument(dims), euclidean ? 2 : 1);
}

Value norm_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  return vector_norm(x, a[1], reduced_dims(a[2], x), flag_from(a[3]), dtype_if_given(a[4]));
}

Value linalg_norm_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dims = a[2].is_none() ? x.rank() : dims_from(a[2], x.rank()).rank();
  if (dims > 1 && !a[1].is_none()) throw Error("the norms of matrices are not modelled");
  return norm_rule(a);
}

Value normalize_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Dims dims = reduced_dims(a[2].is_none() ? Value(std::int64_t{1}) : a[2], x);
  if (!a[4].is_none()) throw Error("'out' is not modelled");
  Tensor divisor = vector_norm(x, a[1], dims, true, std::nullopt);
  divisor = clamp_min(divisor);
  return divide(x, expand(divisor, x.shape()));
}

// The gradient is shared among the elements that equal the result. The second argument says that
// the reduction is max() or min(), which also look for NaN.
void extreme_derivative(Node& node) {
  const Tensor& x = node.saved[0];
  const Tensor is_nan = node.argument(1) != 0 ? compared(x) : Tensor();
  const Tensor equal = compared(unreduced(node, node.saved[1]), x);
  const Tensor counts = summed("sum", equal, dims_of(node), true, DType::Int64);
  const Tensor share = elementwise("div", unreduced(node, node.grad()), counts);
  node.input_grads[0] = elementwise("grad", share, equal);
}

Tensor extreme(const Tensor& x, Dims dims, bool keepdim, bool looks_for_nan) {
  Op op(x);
  op.save(x);
  Tensor result = reduced_by("max", x, dims, keepdim, x.dtype(), size_of(x.dtype()));
  op.save_result(result);
  return op.done(std::move(result), extreme_derivative, as_argument(dims), looks_for_nan);
}

Value amax_rule(Arguments a) {
  return extreme(a[0].tensor(), reduced_dims(a[1], a[0].tensor()), flag_from(a[2]), false);
}

Value max_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (a[1].as<Tensor>() != nullptr) return extremum(x, a[1]);
  if (a[1].is_none()) return extreme(x, ~Dims(), false, true);
  const Dims dims = reduced_dims(a[1].integer(), x);
  Op op(x);
  Tensor values = empty("max", reduced_shape(x.shape(), dims, flag_from(a[2])), x.dtype());
  const Tensor indices = compute("indices", values.shape(), DType::Int64, {&x});
  run_reduction("max", values, x, dims, kIndexedValueBytes);
  op.save(indices);
  values = op.done(std::move(values), [](Node& node) {
    const Tensor& grad = node.grad();
    node.input_grads[0] =
        compute("grad", node.input(0).shape, grad.dtype(), {&grad, &node.saved[0]});
  });
  return List{values, indices};
}

Value argmax_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  return reduced_by("argmax", x, reduced_dims(a[1], x), flag_from(a[2]), DType::Int64,
                    kIndexedValueBytes);
}

Value any_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const DType dtype = x.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  return reduced_by("any", x, reduced_dims(a[1], x), flag_from(a[2]), dtype, 1);
}

Value logsumexp_rule(Arguments a) {
  const Tensor x = Autocast::widened(a[0].tensor());
  check_floating(x.dtype());
  const Dims dims = reduced_dims(a[1], x);
  Op op(x);
  op.save(x);
  const Tensor largest = reduced_by("max", x, dims, true, x.dtype(), size_of(x.dtype()));
  compared(pointwise("abs", largest));
  const Tensor powers = elementwise("exp", x, largest);
  Tensor result = summed("logsumexp", powers, dims, flag_from(a[2]), x.dtype());
  op.save_result(result);
  const Derivative derivative = [](Node& node) {
    const Tensor shifted = elementwise("sub", node.saved[0], unreduced(node, node.saved[1]));
    const Tensor shares = pointwise("exp", shifted);
    node.input_grads[0] = elementwise("grad", unreduced(node, node.grad()), shares);
  };
  return op.done(std::move(result), derivative, as_argument(dims));
}

Tensor scanned(const Tensor& x, DType dtype) {
  Tensor result = empty("cumsum", x.shape(), dtype);
  const Tensor cast = to(detach(x), dtype);
  const Tensor rows = contiguous(cast);
  launch("cumsum", {&rows}, {&result});
  return result;
}

// The argument is the length of the scan.
void cumsum_derivative(Node& node) {
  const Tensor grad = to(node.grad(), node.input(0).dtype);
  if (node.arguments[0] == 1) {
    node.input_grads[0] = grad;
    return;
  }
  const Tensor reversed = flip(grad);
  const Tensor sums = scanned(reversed, grad.dtype());
  node.input_grads[0] = flip(sums);
}

Value cumsum_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank());
  return Op(x).done(scanned(x, accumulated_in(x, dtype_if_given(a[2]))), cumsum_derivative,
                    x.rank() > 0 ? x.size(dim) : 1);
}

Value cumprod_rule(Arguments a) {
  refuse_gradient(a[0].tensor());
  return cumsum_rule(a);
}

Value cummax_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  dim_from(a[1], x.rank());
  refuse_gradient(x);
  const Tensor values = empty("cummax", x.shape(), x.dtype());
  const Tensor indices = empty("indices", x.shape(), DType::Int64);
  const Tensor rows = contiguous(x);
  launch("cummax", {&rows}, {&values, &indices});
  return List{values, indices};
}

Value diff_rule(Arguments a) {
  Tensor x = a[0].tensor();
  if (x.rank() == 0 || a[1].integer_or(1) != 1) throw Error("only first differences are modelled");
  const int dim = dim_from(a[2], x.rank(), -1);
  Tensors parts;
  for (const Value* part : {&a[3], &a[0], &a[4]}) {
    if (part->is_none()) continue;
    if (part->tensor().rank() != x.rank() ||
        part->tensor().shape().without(dim) != x.shape().without(dim))
      throw Error("what is prepended or appended has another shape");
    parts.push_back(part->tensor());
  }
  if (parts.size() > 1) x = cat(parts, dim);
  const std::int64_t length = std::max<std::int64_t>(x.size(dim) - 1, 0);
  const Tensor earlier = narrow(x, dim, length);
  return subtract(narrow(x, dim, length), earlier);
}

constexpr auto kReductionRules = std::to_array<Rule>({
    {"sum", "input dim|axis keepdim|keepdims dtype", sum_rule},
    {"mean", "input dim|axis keepdim|keepdims dtype", mean_rule},
    {"prod", "input dim|axis keepdim|keepdims dtype", prod_rule},
    {"var", "input dim|axis unbiased keepdim|keepdims correction", variance_rule<false>},
    {"std", "input dim|axis unbiased keepdim|keepdims correction", variance_rule<true>},
    {"norm linalg_vector_norm", "input|x p|ord dim|axis keepdim|keepdims dtype", norm_rule},
    {"linalg_norm", "input|A ord dim|axis keepdim|keepdims dtype", linalg_norm_rule},
    {"normalize", "input p dim eps out", normalize_rule},
    {"max min", "input dim|axis|other keepdim|keepdims", max_rule},
    {"amax amin", "input dim|axis keepdim|keepdims", amax_rule},
    {"argmax argmin", "input dim|axis keepdim|keepdims", argmax_rule},
    {"any all", "input dim|axis keepdim|keepdims", any_rule},
    {"logsumexp", "input dim|axis keepdim|keepdims", logsumexp_rule},
    {"cumsum", "input dim|axis dtype", cumsum_rule},
    {"cumprod", "input dim|axis dtype", cumprod_rule},
    {"cummax cummin", "input dim|axis", cummax_rule},
    {"diff", "input n dim|axis prepend append", diff_rule},
});

}  // namespace

Rules reduction_rules() { return kReductionRules; }

Tensor sum(const Tensor& x, Dims dims, bool keepdim, std::optional<DType> dtype) {
  const Derivative derivative = [](Node& node) {
    node.input_grads[0] = expand(unreduced(node, node.grad()), node.input(0).shape);
  };
  return Op(x).done(summed("sum", x, dims, keepdim, accumulated_in(x, dtype)), derivative,
                    as_argument(dims));
}

Tensor mean(const Tensor& x, Dims dims, bool keepdim, std::optional<DType> dtype) {
  const Derivative derivative = [](Node& node) {
    const Tensor grad = unreduced(node, node.grad());
    const Shape& shape = node.input(0).shape;
    node.input_grads[0] = state().platform.torch >= torch_since::kMeanDividesFirst
                              ? expand(scale(grad), shape)
                              : scale(expand(grad, shape));
  };
  return Op(x).done(summed("mean", x, dims, keepdim, dtype.value_or(x.dtype())), derivative,
                    as_argument(dims));
}

Tensor mean_last(const Tensor& x) { return mean(x, Dims().set(wrapped_dim(-1, x.rank())), true); }

Tensor sum_over(const Tensor& x, int dim, DType dtype) {
  return sum(x, Dims().set(wrapped_dim(dim, x.rank())), true, dtype);
}

}  // namespace dryfit::sim
