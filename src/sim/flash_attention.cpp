// Buffer sizes follow mha_fwd, mha_bwd and their varlen forms in FlashAttention-2's flash_api.cpp.

#include <vector>

#include "sim/autograd.h"
#include "sim/ops.h"
#include "sim/sdpa.h"

namespace dryfit::sim {
namespace {

constexpr std::int64_t kRowTile = 128;

std::int64_t padded_head_dim(std::int64_t head_dim) {
  return head_dim <= 192 ? round_up(head_dim, 32) : 256;
}

// A batch too small to fill the card is split along the keys: into the fewest pieces that come
// within 85% of the best occupancy.
std::int64_t key_splits(const Shape& query, std::int64_t keys) {
  const std::int64_t blocks = query[0] * query[2] * ceil_div(query[1], 64);
  const std::int64_t slots = std::int64_t{2} * state().platform.multiprocessors;
  if (5 * blocks >= 4 * slots) return 1;
  const std::int64_t tiles = ceil_div(keys, query[3] <= 64 ? 256 : query[3] <= 128 ? 128 : 64);
  const std::int64_t most = std::min({std::int64_t{128}, slots, tiles});
  const auto occupancy = [&](std::int64_t splits) {
    if (splits > 1 && ceil_div(tiles, splits) == ceil_div(tiles, splits - 1)) return 0.0;
    return static_cast<double>(blocks * splits) /
           static_cast<double>(round_up(blocks * splits, slots));
  };
  double best = 0;
  for (std::int64_t splits = 1; splits <= most; ++splits) best = std::max(best, occupancy(splits));
  std::int64_t splits = 1;
  while (occupancy(splits) < 0.85 * best) ++splits;
  return splits;
}

double forward_flops(const Tensor& query, const Tensor& key, std::int64_t sequences) {
  const std::int64_t length = sequences > 0 ? key.size(0) / sequences : key.size(1);
  return 2.0 * static_cast<double>(query.numel()) * static_cast<double>(length);
}

void derivative(Node& node) {
  const Tensor& query = node.saved[0];
  const Tensor& key = node.saved[1];
  const Tensor& value = node.saved[2];
  const Tensor& result = node.saved[3];
  const std::int64_t sequences = node.arguments[0];
  const Tensor grad = contiguous(node.grad());
  const Tensor output = contiguous(result);
  auto& grads = node.input_grads;
  for (const int i : {0, 1, 2}) grads[i] = empty_like("grad", node.saved[i]);

  const std::int64_t heads = query.size(-2);
  const std::int64_t rows = sequences > 0 ? query.size(0) + kRowTile * sequences
                                          : query.size(0) * round_up(query.size(1), kRowTile);
  const Tensor row_sums = empty("row sums", Shape{heads, rows}, DType::Float32);
  const Tensor query_sum =
      empty("query grad accumulator", Shape{rows, heads, padded_head_dim(query.size(-1))},
            DType::Float32);
  const Tensor key_per_head = grad_per_head(key, -2, heads);
  const Tensor value_per_head = grad_per_head(value, -2, heads);
  launch("flash attention grad", {&grad, &query, &key, &value, &output},
         {&grads[0], &grads[1], &grads[2]}, 2.5 * forward_flops(query, key, sequences));
}

}  // namespace

Tensor flash_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       double dropout_probability, std::int64_t sequences) {
  const std::int64_t head_dim = query.size(-1);
  if (const std::int64_t aligned = round_up(head_dim, 8); aligned != head_dim) {
    const Tensor wide_query = pad_last(query, aligned);
    const Tensor wide_key = pad_last(key, aligned);
    const Tensor wide_value = pad_last(value, aligned);
    return slice(flash_attention(wide_query, wide_key, wide_value, dropout_probability, sequences),
                 -1, head_dim);
  }

  Op op(query, key, value);
  for (const Tensor* operand : {&query, &key, &value}) op.save(*operand);
  Tensor result = empty_like("flash attention", query);
  const std::int64_t rows = query.numel() / head_dim;
  const Tensor log_sum = empty("log-sum-exp", Shape{rows}, DType::Float32);
  const bool may_split = sequences == 0 && dropout_probability == 0;
  if (const std::int64_t splits = may_split ? key_splits(query.shape(), key.size(1)) : 1;
      splits > 1) {
    const Tensor partial_sums = empty("log-sum-exp", Shape{splits, rows}, DType::Float32);
    empty("partial outputs", Shape{splits, rows, padded_head_dim(head_dim)}, DType::Float32);
  }
  const Tensor random = empty("random state", Shape{2}, DType::Int64);
  launch("flash attention", {&query, &key, &value}, {&result, &log_sum},
         forward_flops(query, key, sequences));
  op.save_result(result);
  op.save(log_sum);
  op.save(random);
  return op.done(std::move(result), derivative, sequences);
}

}  // namespace dryfit::sim
