// A reduction with few outputs is spread over many thread blocks, which meet in a buffer that can
// be larger than the input. Its size follows setReduceConfig in ATen/native/cuda/Reduce.cuh.

#include <bit>

#include "job/releases.h"
#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

constexpr std::int64_t kThreadsPerBlock = 512;
constexpr std::int64_t kWarp = 32;
constexpr std::int64_t kFewestValuesPerThread = 16;
constexpr std::int64_t kMostValuesPerThread = 256;

std::int64_t threads_per_multiprocessor(int capability) {
  if (capability == 75) return 1024;
  return capability <= 80 || (capability >= 90 && capability < 110) ? 2048 : 1536;
}

std::int64_t power_of_two_up_to(std::int64_t value, std::int64_t limit) {
  const auto floor = std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1)));
  return std::min(static_cast<std::int64_t>(floor), limit);
}

// For summing `rows` rows of `columns` adjacent elements.
Bytes staging_bytes(std::int64_t rows, std::int64_t columns) {
  const std::int64_t vector = columns % 4 == 0 ? 4 : columns % 2 == 0 ? 2 : 1;
  const std::int64_t threads = kThreadsPerBlock / vector;
  const std::int64_t across = power_of_two_up_to(columns / vector, threads);
  const std::int64_t height = power_of_two_up_to(rows, threads / std::min(across, kWarp));
  const std::int64_t width = std::min(across, threads / height);
  const std::int64_t per_thread = ceil_div(rows, height);
  if (per_thread < kMostValuesPerThread) return 0;

  const Platform& platform = state().platform;
  const std::int64_t resident =
      platform.multiprocessors *
      (threads_per_multiprocessor(platform.capability) / (width * height));
  const std::int64_t grid = ceil_div(columns / vector, width);
  if (grid > resident) return 0;
  const std::int64_t blocks =
      std::clamp(ceil_div(resident, grid), ceil_div(per_thread, kMostValuesPerThread),
                 ceil_div(per_thread, kFewestValuesPerThread));
  return blocks > 1 ? checked_mul(size_of(DType::Float32) * columns * width * vector, blocks) : 0;
}

}  // namespace

Tensor sum_to(const Tensor& x, const Shape& shape) {
  Tensor result = compute("sum", shape, x.dtype(), {&x});
  // Summing along the last dimension stages a few bytes at most.
  if (shape.rank() > 0 && shape[-1] > 1) {
    // An input beyond 32-bit offsets is summed half by half.
    constexpr Bytes kAddressable = Bytes{1} << 31;
    const Bytes row = shape.numel() * size_of(x.dtype());
    std::int64_t rows = x.numel() / shape.numel();
    while (rows > 1 && rows * row > kAddressable) rows = ceil_div(rows, 2);
    scratch("reduction buffer", staging_bytes(rows, shape.numel()));
  }
  return result;
}

Tensor mean_last(const Tensor& x) {
  return Op(x).done(compute("mean", x.shape().with(-1, 1), x.dtype(), {&x}), [](Node& node) {
    const Shape& shape = node.input(0).shape;
    node.input_grads[0] = state().platform.torch >= torch_since::kMeanDividesFirst
                              ? expand(scale(node.grad()), shape)
                              : scale(expand(node.grad(), shape));
  });
}

Tensor sum_over(const Tensor& x, int dim, DType dtype) {
  return Op(x).done(compute("sum", x.shape().with(dim, 1), dtype, {&x}), [](Node& node) {
    node.input_grads[0] = expand(node.grad(), node.input(0).shape);
  });
}

}  // namespace dryfit::sim
