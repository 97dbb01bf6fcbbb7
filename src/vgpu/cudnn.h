#pragma once

#include <array>
#include <cstdint>

#include "handles.h"

namespace dryfit::vgpu {

inline std::int64_t cudnn_element_bytes(int type) {
  if (type == cudnn::DATA_HALF || type == cudnn::DATA_BFLOAT16) return 2;
  return type == cudnn::DATA_DOUBLE ? 8 : 4;
}

struct CudnnTensor {
  static constexpr int kMostDimensions = 8;

  int type = cudnn::DATA_FLOAT;
  int rank = 0;
  std::array<std::int64_t, kMostDimensions> sizes{};
  std::array<std::int64_t, kMostDimensions> strides{};

  std::int64_t elements() const {
    std::int64_t product = rank > 0 ? 1 : 0;
    for (int i = 0; i < rank; ++i) product *= sizes[i];
    return product;
  }
};

}  // namespace dryfit::vgpu
