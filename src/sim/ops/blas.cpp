#include "sim/ops/blas.h"

#include "job/releases.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

// Sizes from ATen/cuda/CublasHandlePool.cpp.
Bytes workspace_bytes(Library library) {
  if (library == Library::CublasLt) return kMiB;
  const Platform& platform = state().platform;
  const bool is_large =
      platform.capability == 90 ||
      (platform.capability > 90 && platform.torch >= torch_since::kLargeBlackwellWorkspace);
  return is_large ? 32 * kMiB : 8 * kMiB + 128 * kKiB;
}

// `x`, or a copy where cuBLAS could not step through its last two dimensions.
Tensor blas_operand(const Tensor& x) {
  if (!x || x.rank() < 2) return x;
  const Layout& layout = x.layout();
  for (const auto& [inner, outer] : {std::pair(-1, -2), std::pair(-2, -1)}) {
    if (layout.strides[inner] == 1 && layout.strides[outer] >= layout.shape[inner]) return x;
  }
  return is_contiguous(layout) ? x : compute("contiguous", x.shape(), x.dtype(), {&x});
}

}  // namespace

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

void gemm(Library library, const Tensor& result, const Tensor& a, const Tensor& b,
          std::int64_t depth) {
  const Tensor right = blas_operand(b);
  const Tensor left = blas_operand(a);
  const Tensor buffer = workspace(library);
  launch("matmul", {&left, &right}, {&result},
         2.0 * static_cast<double>(result.numel()) * static_cast<double>(depth));
}

void gemm(const Tensor& result, const Tensor& a, const Tensor& b, std::int64_t depth) {
  gemm(Library::Cublas, result, a, b, depth);
}

Tensor gemm(const Shape& shape, const Tensor& a, const Tensor& b, std::int64_t depth) {
  Tensor result = empty("matmul", shape, a.dtype());
  gemm(result, a, b, depth);
  return result;
}

}  // namespace dryfit::sim
