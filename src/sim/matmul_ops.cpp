#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

enum class Library { Cublas, CublasLt };

// Sizes from ATen/cuda/CublasHandlePool.cpp.
Bytes workspace_bytes(Library library) {
  if (library == Library::CublasLt) return kMiB;
  return state().platform.capability >= 90 ? 32 * kMiB : 8 * kMiB + 128 * kKiB;
}

// A workspace lasts for one call, or in older releases for ever, one for each thread.
Tensor workspace(Library library) {
  Simulation& simulation = state();
  if (simulation.platform.torch >= torch_since::kWorkspacePerCall) {
    return scratch("cuBLAS workspace", workspace_bytes(library));
  }
  if (simulation.platform.torch >= torch_since::kSharedLtWorkspace) library = Library::Cublas;
  const std::size_t slot = 2 * static_cast<std::size_t>(library) + simulation.in_backward_thread;
  if (!simulation.cached_workspaces[slot] && !simulation.unwinding) {
    if (library == Library::CublasLt) workspace(Library::Cublas);
    simulation.cached_workspaces[slot] = true;
    simulation.hold(scratch("cuBLAS workspace", workspace_bytes(library))->storage);
  }
  return {};
}

void run(Library library, const Tensor& result, const Tensor& a, const Tensor& b,
         std::int64_t depth) {
  const Tensor buffer = workspace(library);
  launch("matmul", {&a, &b}, {&result},
         2.0 * static_cast<double>(result.numel()) * static_cast<double>(depth));
}

Shape as_matrix(const Shape& shape) { return {shape.numel() / shape[-1], shape[-1]}; }

// PyTorch computes a flat matrix and returns a view of it.
Tensor as_view(Tensor tensor) {
  tensor->is_view = !state().replaces_linear;
  return tensor;
}

void linear_derivative(Node& node) {
  Tensor& grad = node.grad();
  if (!is_contiguous(grad.layout())) grad = reshape(grad, as_matrix(grad.shape()));
  const bool has_bias = node.argument(0) != 0;
  for (const int i : has_bias ? std::array{0, 1} : std::array{1, 0}) {
    if (!node.needs(i)) continue;
    const std::int64_t depth = i == 0 ? grad.size(-1) : as_matrix(grad.shape())[0];
    node.input_grads[i] = as_view(gemm(node.input(i).shape, grad, node.saved[i], depth));
  }
  if (node.needs(2)) node.input_grads[2] = grad;
}

Tensor batched_matmul(const Tensor& a, const Tensor& b) {
  Op op(a, b);
  op.save_if(a.requires_grad(), b);
  op.save_if(b.requires_grad(), a);
  return op.done(gemm(a.shape().with(-1, b.size(-1)), a, b, a.size(-1)), [](Node& node) {
    for (const int i : {1, 0}) {
      if (!node.needs(i)) continue;
      const Tensor& grad = node.grad();
      node.input_grads[i] = gemm(node.input(i).shape, grad, node.saved[i], grad.size(-1 - i));
    }
  });
}

}  // namespace

void gemm(const Tensor& result, const Tensor& a, const Tensor& b, std::int64_t depth) {
  run(Library::Cublas, result, a, b, depth);
}

Tensor gemm(const Shape& shape, const Tensor& a, const Tensor& b, std::int64_t depth) {
  Tensor result = empty("matmul", shape, a.dtype());
  gemm(result, a, b, depth);
  return result;
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor offset = Autocast::lowered(bias);
  const Tensor matrix = Autocast::lowered(weight);
  Tensor input = contiguous(Autocast::lowered(x));
  // addmm takes a view of its input, so the weight has its gradient before the input's is summed.
  if (bias && matrix.requires_grad()) input = reshape(input, input.shape());
  Op op(input, matrix, offset);
  op.save_if(input.requires_grad(), matrix);
  op.save_if(matrix.requires_grad() || state().replaces_linear, input);
  Tensor result = empty("linear", x.shape().with(-1, weight.size(0)), input.dtype());
  run(bias ? Library::CublasLt : Library::Cublas, result, input, matrix, x.size(-1));
  return op.done(std::move(result), linear_derivative, static_cast<bool>(bias));
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Tensor right = Autocast::lowered(b);
  const Tensor left = Autocast::lowered(a);
  const std::int64_t batches = a.size(0) * a.size(1);
  const Tensor flat_left = reshape(left, {batches, a.size(2), a.size(3)});
  const Tensor flat_right = reshape(right, {batches, b.size(2), b.size(3)});
  return reshape(batched_matmul(flat_left, flat_right), a.shape().with(-1, b.size(-1)));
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
