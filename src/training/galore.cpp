#include "training/galore.h"

#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;

bool is_tall(const Tensor& matrix) { return matrix.size(0) >= matrix.size(1); }

// get_orthogonal_matrix. In fp32 its result is a view, which keeps all the singular vectors.
Tensor find_basis(const Tensor& grad, std::int64_t rank) {
  const std::int64_t rows = grad.size(0);
  const std::int64_t columns = grad.size(1);
  const std::int64_t side = std::min(rows, columns);
  const Tensor matrix = to(grad, DType::Float32);
  const Tensor left = empty("singular vectors", Shape{rows, side}, DType::Float32);
  const Tensor right = empty("singular vectors", Shape{side, columns}, DType::Float32);
  {
    const Tensor copy = pointwise("clone", matrix);
    const Tensor buffer = scratch("cuSOLVER workspace", svd_workspace(rows, columns));
    launch("svd", {&copy}, {&left, &right});
  }
  const Tensor unused = is_tall(grad) ? gemm({rows, rank}, left, right, rank)
                                      : gemm({rank, columns}, left, right, rank);
  Tensor basis = to(is_tall(grad) ? narrow(right, 0, rank) : narrow(left, 1, rank), grad.dtype());
  relabel(basis, Category::OptimizerState);
  return basis;
}

}  // namespace

Tensor project(Stepped& entry, const Tensor& grad, std::int64_t rank) {
  const int shorter = is_tall(grad) ? 1 : 0;
  rank = std::min(rank, grad.size(shorter));
  entry.basis = find_basis(grad, rank);
  return gemm(grad.shape().with(shorter, rank), grad, entry.basis, grad.size(shorter));
}

Tensor project_back(const Stepped& entry, const Tensor& update) {
  const Tensor whole = gemm(entry.weight().shape(), update, entry.basis,
                            update.size(is_tall(entry.weight()) ? 1 : 0));
  return pointwise("mul", whole);
}

}  // namespace dryfit::training
