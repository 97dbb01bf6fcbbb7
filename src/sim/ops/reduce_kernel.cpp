// A reduction with few outputs is spread over many thread blocks, which meet in a buffer that can
// be larger than the input. Its size follows setReduceConfig in ATen/native/cuda/Reduce.cuh.

#include "sim/ops/reduce_kernel.h"

#include <bit>

#include "sim/ops.h"

namespace dryfit::sim {
namespace {

constexpr std::int64_t kThreadsPerBlock = 512;
constexpr std::int64_t kWarp = 32;
constexpr std::int64_t kFewestValuesPerThread = 16;
constexpr std::int64_t kMostValuesPerThread = 256;
constexpr std::int64_t kAddressable = std::numeric_limits<std::int32_t>::max();

// The dimensions as TensorIterator has them: those reduced come first, and neighbours are merged.
struct Iteration {
  Shape sizes;
  Shape input;   // strides, in elements
  Shape output;  // likewise; 0 where it is reduced
  int reduced = 0;
};

Iteration iteration_of(const Layout& x, Dims dims) {
  const int rank = x.shape.rank();
  const Shape output = contiguous_layout(reduced_shape(x.shape, dims, true)).strides;
  Iteration iteration;
  const auto append = [&](int dim) {
    const std::int64_t step = dims[dim] ? 0 : output[dim];
    if (x.shape[dim] == 1) return;
    if (iteration.sizes.rank() > 0 && iteration.sizes[-1] * iteration.input[-1] == x.strides[dim] &&
        iteration.sizes[-1] * iteration.output[-1] == step) {
      iteration.sizes[-1] *= x.shape[dim];
      return;
    }
    iteration.sizes.push_back(x.shape[dim]);
    iteration.input.push_back(x.strides[dim]);
    iteration.output.push_back(step);
  };
  for (Dims left = dims; true;) {
    int innermost = -1;
    for (int dim = rank - 1; dim >= 0; --dim) {
      if (left[dim] && (innermost < 0 || x.strides[dim] < x.strides[innermost])) innermost = dim;
    }
    if (innermost < 0) break;
    append(innermost);
    left.reset(innermost);
  }
  iteration.reduced = iteration.sizes.rank();
  for (int dim = rank - 1; dim >= 0; --dim) {
    if (!dims[dim]) append(dim);
  }
  return iteration;
}

std::int64_t threads_per_multiprocessor(int capability) {
  if (capability == 75) return 1024;
  return capability <= 80 || (capability >= 90 && capability < 110) ? 2048 : 1536;
}

std::int64_t power_of_two_up_to(std::int64_t value, std::int64_t limit) {
  const auto floor = std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1)));
  return std::min(static_cast<std::int64_t>(floor), limit);
}

// How many adjacent outputs a thread makes.
std::int64_t output_vector(const Iteration& iteration) {
  const int first = iteration.reduced;
  if (iteration.input[first] != 1) return 1;
  std::int64_t vector = 4;
  for (int dim = 0; dim < iteration.sizes.rank(); ++dim) {
    while ((dim == first ? iteration.sizes[dim] : iteration.input[dim]) % vector != 0) vector /= 2;
  }
  return vector;
}

// In partial results. Reducing along the innermost dimension stages only a few.
std::int64_t staging_size(const Iteration& iteration) {
  const int first = iteration.reduced;
  if (first == 0 || first == iteration.sizes.rank() || iteration.input[0] < iteration.input[first])
    return 0;
  std::int64_t rows = 1;
  for (int dim = 0; dim < first; ++dim) rows *= iteration.sizes[dim];
  const std::int64_t columns = iteration.sizes.numel() / rows;

  const std::int64_t vector = output_vector(iteration);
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
  return blocks > 1 ? checked_mul(columns * width * vector, blocks) : 0;
}

struct ElementSizes {
  Bytes input;
  Bytes output;
  Bytes accumulator;
};

// The dimension that reaches furthest, where 32-bit offsets are too short.
std::optional<int> dim_to_split(const Iteration& iteration, const ElementSizes& bytes) {
  Bytes input_span = 1;
  Bytes output_span = 1;
  Bytes furthest = -1;
  int chosen = 0;
  for (int dim = iteration.sizes.rank() - 1; dim >= 0; --dim) {
    const std::int64_t steps = iteration.sizes[dim] - 1;
    const Bytes input = steps * iteration.input[dim] * bytes.input;
    const Bytes output = steps * iteration.output[dim] * bytes.output;
    input_span += input;
    output_span += output;
    if (steps == 0 || std::max(input, output) <= furthest) continue;
    furthest = std::max(input, output);
    chosen = dim;
  }
  const bool fits = std::max({input_span, output_span, iteration.sizes.numel()}) <= kAddressable;
  return fits ? std::nullopt : std::optional(chosen);
}

// Pieces are alike, so past the first few splits one half stands for both.
void stage(Iteration iteration, const ElementSizes& bytes, int splits_in_full = 4) {
  while (const std::optional<int> dim = dim_to_split(iteration, bytes)) {
    Iteration first_half = iteration;
    first_half.sizes[*dim] /= 2;
    iteration.sizes[*dim] -= first_half.sizes[*dim];
    if (splits_in_full > 0) stage(first_half, bytes, --splits_in_full);
  }
  scratch("reduction buffer", staging_size(iteration) * bytes.accumulator);
}

}  // namespace

Shape reduced_shape(const Shape& shape, Dims dims, bool keepdim) {
  Shape reduced;
  for (int dim = 0; dim < shape.rank(); ++dim) {
    if (keepdim || !dims[dim]) reduced.push_back(dims[dim] ? 1 : shape[dim]);
  }
  return reduced;
}

void run_reduction(const char* op, const Tensor& result, const Tensor& x, Dims dims,
                   Bytes accumulator) {
  launch(op, {&x}, {&result});
  const ElementSizes bytes = {size_of(x.dtype()), size_of(result.dtype()), accumulator};
  const std::int64_t elements = x.numel();
  if (elements <= 1) return;
  const bool along_rows = dims[x.rank() - 1] && x.size(-1) > 1 && is_contiguous(x.layout());
  if (along_rows && elements * bytes.input <= kAddressable) return;

  const Iteration iteration = iteration_of(x.layout(), dims);
  const bool carries_sums = accumulator > bytes.output && dim_to_split(iteration, bytes);
  const Tensor sums = scratch("reduction buffer", carries_sums ? result.numel() * accumulator : 0);
  stage(iteration, bytes);
}

Tensor summed(const char* op, const Tensor& x, Dims dims, bool keepdim, DType dtype) {
  Tensor result = empty(op, reduced_shape(x.shape(), dims, keepdim), dtype);
  const bool reads = x.dtype() == dtype || (is_half(x.dtype()) && dtype == DType::Float32);
  run_reduction(op, result, reads ? x : pointwise("cast", x, dtype), dims,
                size_of(is_half(dtype) ? DType::Float32 : dtype));
  return result;
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  Dims dims;
  const int leading = x.rank() - shape.rank();
  for (int dim = 0; dim < x.rank(); ++dim) dims[dim] = dim < leading || shape[dim - leading] == 1;
  Tensor result = empty("sum", shape, x.dtype());
  run_reduction("sum", result, x, dims, size_of(is_half(x.dtype()) ? DType::Float32 : x.dtype()));
  result->is_view = leading > 0;
  return result;
}

}  // namespace dryfit::sim
