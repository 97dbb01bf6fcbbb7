#pragma once

// Indexing by tensors. No tensor has values, so a mask selects every element unless the other
// operands' sizes say how many it does.

#include "sim/tensor.h"

namespace dryfit::sim {

// `indices` has an entry for each leading dimension, absent where that is taken whole. A mask has
// one entry for all the dimensions that it covers. Each throws where the sizes do not agree.
Tensor index(const Tensor& x, const Tensors& indices);
// x[indices] = values, or += where it accumulates. Absent values are a number.
Tensor index_put_into(const Tensor& x, const Tensors& indices, const Tensor& values,
                      bool accumulates);
Tensor index_put(const Tensor& x, const Tensors& indices, const Tensor& values, bool accumulates);

// The places of `count` elements of `x`, one a row.
Tensor nonzero(const Tensor& x, std::int64_t count);
// Outside the graph: `count` elements of `x`, by a mask that expands to it.
Tensor masked_elements(const Tensor& x, const Tensor& mask, std::int64_t count);

// What CUB's radix sort takes for `count` keys, each with a 64-bit value (sort_rules.cpp).
Bytes radix_sort_bytes(std::int64_t count, Bytes key, int bits);

}  // namespace dryfit::sim
