#pragma once

// PyTorch's differentiable operators, under its names. Each says once what it returns, what it
// saves and which temporaries it makes, in the order in which PyTorch allocates them.
// These trust their operands. The rules in ops/ check theirs, and share the implementation.

#include <optional>

#include "sim/tensor.h"
#include "sim/views.h"

namespace dryfit::sim {

// Pointwise (ops/unary.cpp, arithmetic.cpp and selection.cpp).
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor add_into(const Tensor& sum, const Tensor& x);  // sum += x, in place
Tensor add_scalar(const Tensor& x);
Tensor scale(const Tensor& x);  // by a Python number: times, divided by or negated
Tensor pow(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor clamp(const Tensor& x);
Tensor dropout(const Tensor& x, double probability);
Tensor masked(const Tensor& x, const Tensor& condition);  // where(condition, x, a number)

// Reductions (ops/reductions.cpp).
Tensor mean_last(const Tensor& x);                       // keeps the dimension
Tensor sum_over(const Tensor& x, int dim, DType dtype);  // keeps the dimension
// Not differentiable: reduces `x` over the dimensions along which `shape` would broadcast to it.
Tensor sum_to(const Tensor& x, const Shape& shape);

// Matrix products (ops/products.cpp and blas.cpp).
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
Tensor matmul(const Tensor& a, const Tensor& b);
// Each row of `x` by its own one of `weights`, which is [matrices, out, in]. Autocast passes it by.
Tensor grouped_linear(const Tensor& x, const Tensor& weights);
// base + a @ b, for stacks of matrices.
Tensor add_batched_product(const Tensor& base, const Tensor& a, const Tensor& b);
// Not differentiable: one cuBLAS call that writes `result`, summing over `depth`.
void gemm(const Tensor& result, const Tensor& a, const Tensor& b, std::int64_t depth);
Tensor gemm(const Shape& shape, const Tensor& a, const Tensor& b, std::int64_t depth);

// Layers (ops/layers.cpp, images.cpp and losses.cpp).
Tensor embedding(const Tensor& ids, const Tensor& weight);
// `shape` is the result's. cuDNN's workspace is left out: PyTorch picks an algorithm that has room.
Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const Shape& shape);
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias);
Tensor softmax(const Tensor& x, std::optional<DType> dtype = std::nullopt);
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

}  // namespace dryfit::sim
