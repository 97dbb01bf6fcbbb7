#include "training/unsloth/fused_linear.h"

#include <algorithm>
#include <bit>

#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::training::unsloth {
namespace {

using namespace sim;

constexpr std::int64_t kMostRows = 4096;
constexpr std::int64_t kSplitColumns = 16384;
constexpr Bytes kTileBytes = 256 * kMiB;
// The second chunk is the first to find the last one's results, and the third is like it.
constexpr std::int64_t kDistinctChunks = 2;

// The product of hidden states and the head.
struct Product {
  Tensor hidden;      // [tokens, width]
  Tensor weight;      // in the dtype that it computes in
  std::int64_t rows;  // that have a label

  std::int64_t width() const { return weight.size(1); }
  std::int64_t vocab() const { return weight.size(0); }
  // _rows_of.
  Tensor take(std::int64_t count) const {
    const Tensor taken = rows == hidden.size(0)
                             ? slice(hidden, 0, count)
                             : compute("index_select", {count, width()}, hidden.dtype(), {&hidden});
    return to(taken, weight.dtype());
  }
};

std::int64_t power_of_two_below(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(count)));
}

bool is_small(const Device& card) { return card.capacity <= 24 * kGiB + 512 * kMiB; }

// The conditions that the "flash" route has for both functions.
bool takes_tiles(const Device& card, const Product& product) {
  return is_half(product.weight.dtype()) && product.vocab() > 2 * kSplitColumns &&
         (is_small(card) || product.rows >= kMostRows);
}

// fused_linear_rows. It takes fewer on a card that is nearly full.
std::int64_t rows_in_chunk(const Product& product, std::int64_t columns) {
  constexpr std::int64_t kFewestLogits = std::int64_t{512} * 151936;
  const std::int64_t least =
      std::max<std::int64_t>(power_of_two_below(kFewestLogits / columns), 512);
  const std::int64_t even = power_of_two_below(product.rows * product.width() / columns);
  const std::int64_t budget = std::max<std::int64_t>(2 * kGiB / (4 * columns), 2);
  return std::min({std::max(even, least), kMostRows, budget, product.rows});
}

// Over the whole vocabulary. Each gradient is absent where it is not wanted.
void in_chunks(const Product& product, const Tensor& hidden_grad, const Tensor& weight_grad) {
  const std::int64_t columns = round_up(product.vocab(), 16);
  const std::int64_t rows = rows_in_chunk(product, columns);
  const Tensor logits = empty("logits", Shape{rows, columns}, DType::Float32);
  const std::int64_t chunks = std::min(ceil_div(product.rows, rows), kDistinctChunks);
  const auto repeated = standing_for(product.rows, chunks * rows);
  Tensor input, part;
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    input = product.take(rows);
    gemm(logits, input, product.weight, product.width());
    if (hidden_grad) {
      part = gemm(input.shape(), logits, product.weight, columns);
      in_place("index_copy", hidden_grad, to(part, hidden_grad.dtype()));
    }
    if (weight_grad) gemm(weight_grad, logits, input, rows);
  }
}

// _tiled_forward, with a softmax that is summed tile by tile.
void in_tiles(const Device& card, const Product& product, const Tensor& hidden_grad) {
  const std::int64_t rows = std::min(product.rows, kMostRows);
  const std::int64_t most = is_small(card) ? kSplitColumns : kTileBytes / (4 * rows);
  const std::int64_t columns =
      std::min(most / kSplitColumns, ceil_div(product.vocab(), kSplitColumns)) * kSplitColumns;
  const Tensor logits = empty("logits", Shape{rows, columns}, DType::Float32);
  const Tensor sum =
      hidden_grad ? empty("grad", Shape{rows, product.width()}, DType::Float32) : Tensor();
  const std::int64_t chunks = std::min(ceil_div(product.rows, rows), kDistinctChunks);
  const auto repeated = standing_for(product.rows * product.vocab(), chunks * rows * columns);
  Tensor input;
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    input = product.take(std::min(rows, product.rows - chunk * rows));
    gemm(logits, input, product.weight, product.width());
    if (sum) gemm(sum, logits, product.weight, columns);
  }
}

Tensor in_compute_dtype(const Tensor& weight, const Tensor& hidden) {
  return to(weight,
            state().autocast.value_or(is_half(hidden.dtype()) ? hidden.dtype() : weight.dtype()));
}

// _logprobs_bwd_impl, for a head that is trained.
void log_probs_derivative(Node& node) {
  const Tensor& hidden = node.saved[0];
  const Tensor& weight = node.saved[1];
  node.input_grads[0] = empty_like("grad", hidden);
  node.input_grads[1] = empty_like("grad", weight);
  const Tensor narrow = to(weight, static_cast<DType>(node.argument(0)));
  const Tensor logits = scratch("logits", kTileBytes);
  const Tensor sum = empty_like("grad", hidden, DType::Float32);
  const std::int64_t rows = std::min(hidden.size(0), kMostRows);
  const Tensor weight_sum =
      empty("grad", weight.shape().with(0, std::min(weight.size(0), kTileBytes / (2 * rows))),
            DType::Float32);
  launch("log-probabilities grad", {&hidden, &narrow}, {&logits, &sum, &weight_sum},
         6.0 * static_cast<double>(hidden.size(0)) * static_cast<double>(weight.numel()));
}

}  // namespace

Tensor fused_cross_entropy(const Device& card, const Tensor& hidden, const Tensor& weight) {
  const Tensor flat = flatten(hidden, 0, 1);
  Op op(flat, weight);
  const auto recording = no_grad();
  const Tensor hidden_grad = op.is_active() ? empty_like("grad", flat) : Tensor();
  // _HeadInplaceCE adds to the gradient that is there.
  const bool trains_head = op.is_active() && weight.requires_grad();
  const bool is_new = trains_head && !grad_of(weight);
  const Tensor weight_grad = is_new ? empty_like("grad", weight) : Tensor();
  const Product product = {flat, in_compute_dtype(weight, hidden),
                           std::max<std::int64_t>(flat.size(0) - hidden.size(0), 1)};
  if (!trains_head && card.capability >= 80 && takes_tiles(card, product)) {
    in_tiles(card, product, hidden_grad);
  } else {
    in_chunks(product, hidden_grad, trains_head && !is_new ? grad_of(weight) : weight_grad);
  }
  op.save(hidden_grad);
  op.save(weight_grad);
  return op.done(compute("loss", {}, DType::Float32, {}), [](Node& node) {
    for (const int i : {0, 1}) node.input_grads[i] = std::move(node.saved[i]);
  });
}

Tensor fused_log_probs(const Device& card, const Tensor& hidden, const Tensor& weight) {
  const Tensor flat = flatten(hidden, 0, 1);
  Op op(flat, weight);
  const auto recording = no_grad();
  // With a frozen head, each token's gradient is known but for a factor.
  const bool is_early = op.is_active() && !weight.requires_grad();
  const Tensor unscaled =
      is_early
          ? empty_like("grad", flat, flat.dtype() == DType::Float16 ? DType::Float32 : flat.dtype())
          : Tensor();
  const Product product = {flat, in_compute_dtype(weight, hidden),
                           std::max<std::int64_t>(flat.size(0) - hidden.size(0), 1)};
  if (takes_tiles(card, product)) {
    in_tiles(card, product, unscaled);
  } else {
    in_chunks(product, unscaled, {});
  }
  op.save(flat);
  op.save(is_early ? unscaled : weight);
  Tensor result = compute("log-probabilities", {}, DType::Float32, {});
  if (!is_early)
    return op.done(std::move(result), log_probs_derivative,
                   static_cast<int>(product.weight.dtype()));
  return op.done(std::move(result), [](Node& node) {
    node.input_grads[0] = pointwise("grad", node.saved[1], node.saved[0].dtype());
  });
}

}  // namespace dryfit::training::unsloth
