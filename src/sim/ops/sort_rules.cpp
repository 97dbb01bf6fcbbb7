// Functions that order, count or look up values. Follows ATen/native/cuda/Sort.cpp and
// TensorTopK.cpp.

#include <algorithm>

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/ops/indexing.h"
#include "sim/ops/rules.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// One thread block sorts so many in its shared memory.
constexpr std::int64_t kMostSortedInPlace = 4096;

struct Ordered {
  Tensor values;
  Tensor indices;
};

// launch_stable_sort_kernel, for rows of `length`.
void run_long_sort(const Tensor& x, std::int64_t length) {
  constexpr std::int64_t kSortedRowByRow = 1000000;
  constexpr std::int64_t kFewRows = 128;
  const Bytes key = size_of(x.dtype());
  const int bits = static_cast<int>(8 * key);
  const std::int64_t count = x.numel();
  const Bytes place = size_of(DType::Int64);
  if (count == length || length >= kSortedRowByRow) {
    const Tensor places = scratch("sort buffer", length * place);
    for (std::int64_t row = 0; row < std::min(count / length, kFewRows); ++row)
      scratch("sort buffer", radix_sort_bytes(length, key, bits));
  } else if (count / length < kFewRows) {
    // One sort of all by value, and another by row.
    const Tensor places = scratch("sort buffer", count * place);
    const Tensor moved = scratch("sort buffer", count * place);
    {
      const Tensor keys = scratch("sort buffer", count * key);
      scratch("sort buffer", radix_sort_bytes(count, key, bits));
    }
    scratch("sort buffer", radix_sort_bytes(count, 0, 8));
  } else {
    const Tensor places = scratch("sort buffer", count * place);
    scratch("sort buffer", round_up(count * key, 256) + round_up(count * place, 256) + 255);
  }
}

void sort_into(const Ordered& sorted, const Tensor& x, int dim) {
  const std::int64_t length = x.rank() > 0 ? x.size(dim) : 1;
  if (length > kMostSortedInPlace && x.numel() > 0) {
    const bool has_rows = is_dense(x.layout()) && x.layout().strides[dim] == 1;
    const Tensor rows = has_rows ? x : empty_like("sort", x);
    const bool fits = sorted.values.layout().strides[dim] == 1;
    const Tensor values = fits ? Tensor() : empty_like("sort", x);
    const Tensor indices = fits ? Tensor() : empty_like("sort", x, DType::Int64);
    run_long_sort(rows, length);
  }
  launch("sort", {&x}, {&sorted.values, &sorted.indices});
}

// value_selecting_reduction_backward.
Value with_gradient(Op& op, const Ordered& ordered) {
  op.save_result(ordered.indices);
  return List{op.done(ordered.values,
                      [](Node& node) {
                        node.input_grads[0] =
                            compute("zero-padded grad", node.input(0).shape, node.grad().dtype(),
                                    {&node.grad(), &node.saved[0]});
                      }),
              ordered.indices};
}

Value sort_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank(), -1);
  Op op(x);
  const Ordered sorted = {empty_like("sort", x), empty_like("sort", x, DType::Int64)};
  sort_into(sorted, x, dim);
  return with_gradient(op, sorted);
}

// Where topk takes its kernel of several thread blocks a row, how many there are in all. Each
// counts the 256 values of a digit. From should_use_multiblock and get_items_per_thread.
std::int64_t blocks_of_topk(std::int64_t count, std::int64_t length) {
  constexpr std::pair<std::int64_t, std::int64_t> kLeastLengthUpToRows[] = {
      {20, 20000}, {40, 10000}, {80, 8000},           {200, 5000},
      {800, 3000}, {4000, 800}, {kLargestTensor, 400}};
  constexpr std::int64_t kThreads = 256;
  constexpr std::int64_t kResidentBlocks = 6;
  if (count == 0) return 0;
  const std::int64_t rows = count / length;
  const auto* limit = std::ranges::find_if(kLeastLengthUpToRows,
                                           [&](const auto& row) { return rows <= row.first; });
  if (length < limit->second) return 0;
  const std::int64_t threads = state().platform.multiprocessors * kResidentBlocks * kThreads;
  const std::int64_t each = std::clamp<std::int64_t>(ceil_div(count, threads), 4, 64);
  return rows * ceil_div(length, each * kThreads);
}

Value topk_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const std::int64_t k = a[1].integer();
  const int dim = dim_from(a[2], x.rank(), -1);
  if (x.rank() == 0 || k < 0 || k > x.size(dim)) throw Error("there are no {} elements to take", k);
  Op op(x);
  const Shape shape = x.shape().with(dim, k);
  const Ordered top = {empty("topk", shape, x.dtype()), empty("topk", shape, DType::Int64)};
  {
    const Tensor input = contiguous(detach(x));
    const std::int64_t counts = 256 * blocks_of_topk(x.numel(), x.size(dim));
    const Tensor digits = scratch("topk's counts", 2 * counts);
    const Tensor sums = scratch("topk's counts", 4 * counts);
    launch("topk", {&input}, {&top.values, &top.indices});
  }
  if (flag_from(a[4], true) && k > kMostSortedInPlace) {
    const Tensor indices = empty_like("sort", top.indices);
    const Ordered sorted = {empty_like("sort", top.values), indices};
    sort_into(sorted, top.values, dim);
    compute("gather", shape, DType::Int64, {&top.indices, &sorted.indices});
  }
  return with_gradient(op, top);
}

// Of `x` among `boundaries`.
Tensor places_among(const Tensor& x, const Tensor& boundaries, const Value& as_int32) {
  Tensor result = empty("bucketize", x.shape(), flag_from(as_int32) ? DType::Int32 : DType::Int64);
  const Tensor input = to(contiguous(detach(x)), promote(x.dtype(), boundaries.dtype()));
  launch("bucketize", {&input, &boundaries}, {&result});
  return result;
}

Value bincount_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (a[2].integer_or(0) < 1) throw Error("the number of bins depends on values");
  if (!a[1].is_none()) throw Error("counting with weights is not modelled");
  // Callers give as `minlength` the number of values that there can be.
  return compute("bincount", {a[2].integer()}, DType::Int64, {&x});
}

constexpr Rule kSortRules[] = {
    {"sort", "input dim descending stable", sort_rule},
    {"argsort", "input dim descending stable",
     [](Arguments a) { return Value(sort_rule(a).list()[1]); }},
    {"topk", "input k dim largest sorted", topk_rule},
    {"bucketize", "input boundaries out_int32 right",
     [](Arguments a) -> Value { return places_among(a[0].tensor(), a[1].tensor(), a[2]); }},
    {"searchsorted", "sorted_sequence input|values out_int32 right side",
     [](Arguments a) -> Value { return places_among(a[1].tensor(), a[0].tensor(), a[2]); }},
    {"bincount", "input weights minlength", bincount_rule},
    {"histc", "input bins min max",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       return compute("histc", shape_from(a[1].integer_or(100)), x.dtype(), {&x});
     }},
};

}  // namespace

// DispatchRadixSort::InvokeOnesweep. Keys of 16 bits are sorted otherwise, with some 250 KB more.
Bytes radix_sort_bytes(std::int64_t count, Bytes key, int bits) {
  constexpr Bytes kAlignment = 256;
  constexpr std::int64_t kDigits = 256;
  const std::int64_t passes = ceil_div(std::max(bits, 1), 8);
  const std::int64_t tile = key == 8 ? 3840 : 3072;  // the keys of one thread block
  const bool swaps = passes > 1;
  Bytes total = kAlignment - 1;
  for (const Bytes part : {passes * kDigits * 8, ceil_div(count, tile) * kDigits * 4,
                           swaps ? count * key : 0, swaps ? count * 8 : 0, passes * 4}) {
    total += round_up(part, kAlignment);
  }
  return total;
}

Rules sort_rules() { return kSortRules; }

}  // namespace dryfit::sim
