// Matrix products, as ATen/native/Linear.cpp and LinearAlgebra.cpp break them down.

#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/blas.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

Shape as_matrix(const Shape& shape) { return {shape.without(-1).numel(), shape[-1]}; }

bool is_column_major(const Tensor& x) {
  return x.rank() == 2 && x.layout().strides[0] == 1 && x.layout().strides[1] == x.size(0);
}

// Of matrices, or stacks of them.
Tensor matrix_product(const Tensor& a, const Tensor& b, Library library = Library::Cublas) {
  Tensor result = empty("matmul", a.shape().with(-1, b.size(-1)), a.dtype());
  // Recent releases have a kernel of their own for stacks of outer products.
  if (a.rank() == 3 && a.size(-1) == 1 &&
      state().platform.torch >= torch_since::kWorkspacePerCall) {
    launch("matmul", {&a, &b}, {&result}, 2.0 * static_cast<double>(result.numel()));
  } else {
    gemm(library, result, a, b, a.size(-1));
  }
  return result;
}

// What a node of base * beta + a @ b * alpha remembers. Its inputs are a, b and base.
enum ProductArgument : std::uint8_t { kColumnMajor, kHasBase, kHasAlpha, kHasBeta };

// The gradient of a column-major matrix is column-major.
Tensor factor_grad(Node& node, int factor) {
  const Tensor& grad = node.grad();
  const Tensor& other = node.saved[factor];
  if ((node.argument(kColumnMajor) >> factor & 1) != 0) {
    const Tensor columns = transpose(grad, 0, 1);
    return transpose(factor == 0 ? matrix_product(other, columns) : matrix_product(columns, other),
                     0, 1);
  }
  const Tensor flipped = transpose(other, -2, -1);
  return factor == 0 ? matrix_product(grad, flipped) : matrix_product(flipped, grad);
}

void matrix_product_derivative(Node& node) {
  for (const int i : node.argument(kHasBase) != 0 ? std::array{0, 1} : std::array{1, 0}) {
    if (!node.needs(i)) continue;
    node.input_grads[i] = factor_grad(node, i);
    if (node.argument(kHasAlpha) != 0) node.input_grads[i] = scale(node.input_grads[i]);
  }
  if (node.needs(2))
    node.input_grads[2] = node.argument(kHasBeta) != 0 ? scale(node.grad()) : node.grad();
}

// cuBLASLt adds a bias, or a whole matrix, as it multiplies.
Library library_for(const Tensor& base, const Shape& right, bool has_beta) {
  if (!base || right.rank() != 2 || right[0] == 1 || right[1] == 1) return Library::Cublas;
  return base.numel() == right[1] && has_beta ? Library::Cublas : Library::CublasLt;
}

// mm, bmm, addmm or baddbmm.
Tensor multiplied(const Tensor& a, const Tensor& b, const Tensor& base = {}, bool has_alpha = false,
                  bool has_beta = false) {
  Op op(a, b, base);
  op.save_if(a.requires_grad(), b);
  op.save_if(b.requires_grad(), a);
  return op.done(matrix_product(a, b, library_for(base, b.shape(), has_beta)),
                 matrix_product_derivative, int{is_column_major(a)} | int{is_column_major(b)} << 1,
                 static_cast<bool>(base), has_alpha, has_beta);
}

// mv, or dot where `a` is a vector too.
Tensor by_vector(const Tensor& a, const Tensor& vector) {
  Op op(a, vector);
  op.save_if(a.requires_grad(), vector);
  op.save_if(vector.requires_grad(), a);
  return op.done(gemm(a.shape().without(-1), a, vector, vector.size(0)), [](Node& node) {
    const Tensor& grad = node.grad();
    for (const int i : {0, 1}) {
      if (!node.needs(i)) continue;
      const Shape& shape = node.input(i).shape;
      node.input_grads[i] = i == 1 && grad.rank() == 1
                                ? gemm(shape, node.saved[1], grad, grad.size(0))
                                : compute("grad", shape, grad.dtype(), {&grad, &node.saved[i]});
    }
  });
}

// A new shape for a result that nothing else holds, which autograd does not take for a view.
Tensor unsafe_view(const Tensor& x, const Shape& shape) {
  return Op(x).done(alias(x, contiguous_layout(shape)), [](Node& node) {
    node.input_grads[0] = reshape(node.grad(), node.input(0).shape);
  });
}

// Whether a stack is multiplied as one tall matrix. That may copy it, but spares a stack of
// gradients for the other operand.
bool should_fold(const Tensor& a, const Tensor& b) {
  const bool a_is_stack = a.rank() >= b.rank();
  const Tensor& stack = a_is_stack ? a : b;
  const Tensor& other = a_is_stack ? b : a;
  if (stack.rank() < 3 || other.rank() > 2) return false;
  if (other.requires_grad()) return true;
  if (a.rank() == 2) return false;
  Layout layout = stack.layout();
  if (!a_is_stack) {
    std::swap(layout.shape[-1], layout.shape[-2]);
    std::swap(layout.strides[-1], layout.strides[-2]);
  }
  return stack.numel() == 0 || viewed_layout(layout, as_matrix(layout.shape)).has_value();
}

Tensor folded_matmul(const Tensor& a, const Tensor& b) {
  const bool swaps = b.rank() > a.rank();
  const Tensor stack = swaps ? transpose(b, -2, -1) : a;
  const Tensor other = !swaps ? b : a.rank() == 2 ? transpose(a, 0, 1) : a;
  const Tensor tall = reshape(stack, as_matrix(stack.shape()));
  if (other.rank() == 1) return unsafe_view(by_vector(tall, other), stack.shape().without(-1));
  const Tensor result = unsafe_view(multiplied(tall, other), stack.shape().with(-1, other.size(1)));
  return swaps ? contiguous(transpose(result, -2, -1)) : result;
}

Shape batch_of(const Tensor& x) {
  return x.rank() > 2 ? x.shape().without(-1).without(-1) : Shape();
}

Tensor stacked(const Tensor& x, const Shape& batch, std::int64_t rows, std::int64_t columns) {
  Shape whole = batch;
  whole.push_back(rows);
  whole.push_back(columns);
  return reshape(whole == x.shape() ? x : expand(x, whole), {batch.numel(), rows, columns});
}

// _matmul_impl.
Tensor any_matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() <= 2 && b.rank() == 1) return by_vector(a, b);
  if (a.rank() == 1 && b.rank() == 2)
    return unsafe_view(multiplied(unsqueeze(a, 0), b), {b.size(1)});
  if (a.rank() == 2 && b.rank() == 2) return multiplied(a, b);
  if (should_fold(a, b)) return folded_matmul(a, b);
  if (a.rank() == 3 && b.rank() == 3 && a.size(0) != b.size(0)) {
    if (a.size(0) == 1 && a.requires_grad()) return any_matmul(squeeze(a, 0), b);
    if (b.size(0) == 1 && b.requires_grad()) return any_matmul(a, squeeze(b, 0));
  }
  Shape shape = broadcast(batch_of(a), batch_of(b));
  const Tensor left = stacked(a, shape, a.rank() > 1 ? a.size(-2) : 1, a.size(-1));
  const Tensor right = b.rank() > 1 ? stacked(b, shape, b.size(-2), b.size(-1))
                                    : transpose(stacked(b, shape, 1, b.size(0)), 1, 2);
  if (a.rank() > 1) shape.push_back(a.size(-2));
  if (b.rank() > 1) shape.push_back(b.size(-1));
  return unsafe_view(multiplied(left, right), shape);
}

// PyTorch computes a flat matrix and returns a view of it.
Tensor as_view(Tensor tensor, bool is_view) {
  tensor->is_view = is_view && !state().replaces_linear;
  return tensor;
}

void linear_derivative(Node& node) {
  Tensor& grad = node.grad();
  if (!is_contiguous(grad.layout())) grad = reshape(grad, as_matrix(grad.shape()));
  const bool has_bias = node.argument(0) != 0;
  for (const int i : has_bias ? std::array{0, 1} : std::array{1, 0}) {
    if (!node.needs(i)) continue;
    const Shape& shape = node.input(i).shape;
    const std::int64_t depth = i == 0 ? grad.size(-1) : as_matrix(grad.shape())[0];
    node.input_grads[i] =
        as_view(gemm(shape, grad, node.saved[i], depth), i == 1 || shape.rank() != 2);
  }
  if (node.needs(2)) node.input_grads[2] = grad;
}

// Contiguous operands are by far the commonest, and get one node in place of PyTorch's four.
Tensor contiguous_linear(Tensor input, const Tensor& weight, const Tensor& bias) {
  // addmm takes a view of its input, so the weight has its gradient before the input's is summed.
  if (bias && input.rank() != 2 && weight.requires_grad()) input = reshape(input, input.shape());
  Op op(input, weight, bias);
  const bool is_custom = state().replaces_linear;  // which saves only after it has run
  const auto save = [&] {
    op.save_if(input.requires_grad(), weight);
    op.save_if(weight.requires_grad() || is_custom, input);
  };
  if (!is_custom) save();
  Tensor result = empty("linear", input.shape().with(-1, weight.size(0)), input.dtype());
  gemm(library_for(bias, {weight.size(1), weight.size(0)}, false), result, input, weight,
       input.size(-1));
  if (is_custom) save();
  return op.done(std::move(result), linear_derivative, static_cast<bool>(bias));
}

// Throws unless the dtypes are the same once autocast has had its say.
void check_dtypes(const Tensor& a, const Tensor& b) {
  const bool cast = state().autocast && is_floating(a.dtype()) && is_floating(b.dtype());
  if (!cast && a.dtype() != b.dtype())
    throw Error("the operands are {} and {}", name_of(a.dtype()), name_of(b.dtype()));
}

void check_factors(const Tensor& a, const Tensor& b, int summed_dim) {
  check_dtypes(a, b);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : summed_dim))
    throw Error("the operands' shapes cannot be multiplied");
}

Value linear_rule(Arguments a) {
  const Tensor& weight = a[1].tensor();
  const Tensor bias = a[2].tensor_or_none();
  if (weight.rank() != 2 || (bias && bias.shape() != Shape{weight.size(0)}))
    throw Error("expected a matrix, and a bias for each of its rows");
  check_factors(a[0].tensor(), weight, -1);
  return linear(a[0].tensor(), weight, bias);
}

Value matmul_rule(Arguments a) {
  check_factors(a[0].tensor(), a[1].tensor(), -2);
  return matmul(a[0].tensor(), a[1].tensor());
}

Tensor checked_product(int rank, const Value& a, const Value& b, const Tensor& given = {},
                       bool has_alpha = false, bool has_beta = false) {
  const Tensor right = Autocast::lowered(b.tensor());
  const Tensor left = Autocast::lowered(a.tensor());
  const Tensor base = Autocast::lowered(given);
  check_factors(left, right, -2);
  if (left.rank() != rank || right.rank() != rank || batch_of(left) != batch_of(right))
    throw Error("expected operands of {} dimensions, in stacks of one size", rank);
  const Shape shape = left.shape().with(-1, right.size(-1));
  if (base && broadcast(base.shape(), shape) != shape)
    throw Error("the input is larger than the product");
  return multiplied(left, right, base, has_alpha, has_beta);
}

template <int Rank>
Value product_rule(Arguments a) {
  return checked_product(Rank, a[0], a[1]);
}

template <int Rank>
Value add_product_rule(Arguments a) {
  const auto scales = [](const Value& factor) { return !factor.is_none() && factor.number() != 1; };
  return checked_product(Rank, a[1], a[2], a[0].tensor(), scales(a[4]), scales(a[3]));
}

Value outer_rule(Arguments a) {
  if (a[0].tensor().rank() != 1 || a[1].tensor().rank() != 1) throw Error("expected two vectors");
  return unsqueeze(a[0].tensor(), 1) * a[1].tensor();
}

// The solution is column-major.
Tensor solved(const Tensor& triangle, const Tensor& sides) {
  Shape shape = broadcast(batch_of(triangle), batch_of(sides));
  shape.push_back(sides.size(-1));
  shape.push_back(sides.size(-2));
  Layout layout = contiguous_layout(shape);
  std::swap(layout.shape[-1], layout.shape[-2]);
  std::swap(layout.strides[-1], layout.strides[-2]);
  Tensor result = empty("solve_triangular", layout, sides.dtype());
  const Tensor rows = detach(triangle);
  const Tensor matrix = is_contiguous(transpose(rows, -2, -1).layout()) ? rows : contiguous(rows);
  const Tensor buffer = workspace(Library::Cublas);
  launch("solve_triangular", {&matrix, &sides}, {&result},
         static_cast<double>(result.numel()) * static_cast<double>(triangle.size(-1)));
  return result;
}

void solve_derivative(Node& node) {
  const Tensor sides_grad = solved(transpose(node.saved[0], -2, -1), node.grad());
  if (node.needs(1)) node.input_grads[1] = sides_grad;
  if (!node.needs(0)) return;
  Tensor product = any_matmul(sides_grad, transpose(node.saved[1], -2, -1));
  product = scale(product);
  node.input_grads[0] = pointwise("tril", product);
}

Value solve_triangular_rule(Arguments a) {
  const Tensor& triangle = a[0].tensor();
  const Tensor& sides = a[1].tensor();
  if (!flag_from(a[3], true)) throw Error("left=False is not modelled");
  if (triangle.rank() < 2 || sides.rank() < 2 || triangle.size(-1) != triangle.size(-2) ||
      triangle.size(-1) != sides.size(-2))
    throw Error("expected square matrices, and as many rows in B");
  Op op(triangle, sides);
  op.save(triangle);
  Tensor result = solved(triangle, sides);
  op.save_result(result);
  return op.done(std::move(result), solve_derivative);
}

constexpr auto kProductRules = std::to_array<Rule>({
    {"linear", "input weight bias", linear_rule},
    {"matmul", "input other", matmul_rule},
    {"mm", "input mat2", product_rule<2>},
    {"bmm", "input mat2", product_rule<3>},
    {"addmm", "input mat1 mat2 beta alpha", add_product_rule<2>},
    {"baddbmm", "input batch1 batch2 beta alpha", add_product_rule<3>},
    {"outer ger", "input vec2", outer_rule},
    {"linalg_solve_triangular", "A|input B upper left unitriangular", solve_triangular_rule},
});

}  // namespace

Rules product_rules() { return kProductRules; }

Tensor bmm(const Tensor& a, const Tensor& b) { return multiplied(a, b); }

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Tensor right = Autocast::lowered(b);
  const Tensor left = Autocast::lowered(a);
  return any_matmul(left, right);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor offset = Autocast::lowered(bias);
  const Tensor matrix = Autocast::lowered(weight);
  const Tensor input = Autocast::lowered(x);
  if (state().replaces_linear) return contiguous_linear(contiguous(input), matrix, offset);
  const bool flat = is_contiguous(input.layout());
  if (flat && is_contiguous(matrix.layout())) return contiguous_linear(input, matrix, offset);

  const Tensor columns = transpose(matrix, 0, 1);
  if (bias && input.rank() == 2) return multiplied(input, columns, offset);
  if (bias && flat) {
    return unsafe_view(multiplied(reshape(input, as_matrix(x.shape())), columns, offset),
                       x.shape().with(-1, weight.size(0)));
  }
  const Tensor result = any_matmul(input, columns);
  return bias ? add_into(result, offset) : result;
}

Tensor grouped_linear(const Tensor& x, const Tensor& weights) {
  const Tensor input = to(x, weights.dtype());
  Op op(input, weights);
  op.save_if(input.requires_grad(), weights);
  op.save_if(weights.requires_grad(), input);
  return op.done(gemm(x.shape().with(-1, weights.size(1)), input, weights, x.size(-1)),
                 linear_derivative);
}

Tensor add_batched_product(const Tensor& base, const Tensor& a, const Tensor& b) {
  Op op(a, b, base);
  op.save(b);
  op.save(a);
  return op.done(gemm(base.shape(), a, b, a.size(-1)), [](Node& node) {
    for (const int i : {0, 1}) {
      const Tensor& grad = node.grad();
      node.input_grads[i] = gemm(node.input(i).shape, grad, node.saved[i], grad.size(-1 - i));
    }
    node.input_grads[2] = node.grad();
  });
}

}  // namespace dryfit::sim
