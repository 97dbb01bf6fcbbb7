#pragma once

// PyTorch's one kernel for sums, means, norms and extremes, outside the graph.

#include <bitset>

#include "sim/tensor.h"

namespace dryfit::sim {

using Dims = std::bitset<Shape::kMaxRank>;

Shape reduced_shape(const Shape& shape, Dims dims, bool keepdim);

// Reduces `x` into `result`. A partial result takes `accumulator` bytes.
void run_reduction(const char* op, const Tensor& result, const Tensor& x, Dims dims,
                   Bytes accumulator);

// In `dtype`. The kernel widens 16-bit floats as it reads, and has any other cast made first.
Tensor summed(const char* op, const Tensor& x, Dims dims, bool keepdim, DType dtype);

// Differentiable (reductions.cpp).
Tensor sum(const Tensor& x, Dims dims, bool keepdim, std::optional<DType> dtype = std::nullopt);
Tensor mean(const Tensor& x, Dims dims, bool keepdim, std::optional<DType> dtype = std::nullopt);

}  // namespace dryfit::sim
