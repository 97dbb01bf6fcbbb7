#pragma once

// Calls of cuBLAS, outside the graph.

#include "sim/tensor.h"

namespace dryfit::sim {

enum class Library : std::uint8_t { Cublas, CublasLt };

// The library's buffer, for as long as a call lasts.
Tensor workspace(Library library);

// Writes `result`, summing over `depth`.
void gemm(Library library, const Tensor& result, const Tensor& a, const Tensor& b,
          std::int64_t depth);

// Differentiable, and past autocast (products.cpp).
Tensor bmm(const Tensor& a, const Tensor& b);

}  // namespace dryfit::sim
