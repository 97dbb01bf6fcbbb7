// The kernels behind F.scaled_dot_product_attention, from ATen/native/transformers.

#include "sim/sdpa.h"

#include "sim/autocast.h"
#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

double forward_flops(const Tensor& query, const Tensor& key) {
  return 4.0 * static_cast<double>(query.numel()) * static_cast<double>(key.size(2));
}

// Stored as [batch, length, heads, head_dim].
Tensor token_major(const char* op, const Shape& shape, DType dtype) {
  Layout layout = contiguous_layout({shape[0], shape[2], shape[1], shape[3]});
  layout.shape = shape;
  std::swap(layout.strides[1], layout.strides[2]);
  return empty(op, layout, dtype);
}

Shape result_shape(const Tensor& query, const Tensor& value) {
  return query.shape().with(3, value.size(3));
}

// The memory-efficient kernels are chosen by this.
std::int64_t widest_head(const Tensor& query, const Tensor& value) {
  return std::max(query.size(3), value.size(3));
}

Shape per_row(const Tensor& query) { return {query.size(0), query.size(1), query.size(2)}; }

// The tiles of the memory-efficient backward kernel: the first in kernels/cutlassB.h that takes the
// head and fits the card's shared memory.
struct Tiles {
  std::int64_t queries;
  std::int64_t keys;
};

Tiles backward_tiles(const Tensor& query, std::int64_t head_dim, bool has_dropout) {
  const int capability = state().platform.capability;
  const bool small_shared_memory = capability == 86 || capability == 89 || capability >= 120;
  if (head_dim <= 64 || capability < 70) return {64, 64};
  if (!is_half(query.dtype())) return {capability >= 80 && !small_shared_memory ? 128 : 64, 64};
  if (capability < 80 || head_dim > 128) return {128, 64};
  if (!small_shared_memory) return {128, 128};
  return {head_dim <= 96 && !has_dropout ? 128 : 64, 64};
}

Bytes efficient_workspace_bytes(const Tensor& query, const Tensor& value, bool has_dropout) {
  constexpr std::int64_t kTileHeader = 4;
  constexpr std::int64_t kMostBlocksWhenSplit = 200;
  const Tiles tiles = backward_tiles(query, widest_head(query, value), has_dropout);
  const std::int64_t length = query.size(2);
  const std::int64_t head_dim = query.size(3);
  const std::int64_t batch_heads = query.size(0) * query.size(1);
  std::int64_t floats = ceil_div(length, tiles.queries) * ceil_div(head_dim, tiles.keys) *
                        (kTileHeader + tiles.queries * tiles.keys);
  if (is_half(query.dtype()) && widest_head(query, value) > tiles.queries) {
    const std::int64_t splits = std::clamp<std::int64_t>(kMostBlocksWhenSplit / batch_heads, 1,
                                                         ceil_div(value.size(2), tiles.keys));
    floats += splits * tiles.keys *
              (round_up(head_dim, tiles.queries) + round_up(value.size(3), tiles.queries));
  }
  return checked_mul(batch_heads, floats * size_of(DType::Float32));
}

void launch_backward(const char* name, Node& node, double forward) {
  const auto& saved = node.saved;
  const auto& grads = node.input_grads;
  launch(name, {&node.grad(), &saved[0], &saved[1], &saved[2], &saved[3], &saved[4]},
         {&grads[0], &grads[1], &grads[2]}, 2.5 * forward);
}

void efficient_derivative(Node& node) {
  const Tensor& query = node.saved[0];
  const Tensor grad = contiguous(transpose(node.grad(), 1, 2));
  for (const int i : {0, 1, 2}) {
    node.input_grads[i] = token_major("grad", node.saved[i].shape(), query.dtype());
    node.input_grads[i]->is_view = true;
  }
  if (node.needs(3)) {
    const std::int64_t keys = node.saved[1].size(2);
    node.input_grads[3] = slice(
        empty("mask grad", query.shape().with(3, round_up(keys, 16)), query.dtype()), 3, keys);
  }
  const Tensor key_per_head = grad_per_head(node.saved[1], 1, query.size(1));
  const Tensor value_per_head = grad_per_head(node.saved[2], 1, query.size(1));
  Tensor row_sums;
  const bool volta_wide =
      state().platform.capability == 70 && widest_head(query, node.saved[2]) > 128;
  if (is_half(query.dtype()) && !volta_wide) {
    row_sums = empty("row sums", per_row(query), DType::Float32);
  } else {
    const Tensor wide_output = to(node.saved[4], DType::Float32);
    const Tensor wide_grad = to(grad, DType::Float32);
    const Tensor product = empty_like("mul", grad, DType::Float32);
    const Tensor transposed = empty("row sums", per_row(query), DType::Float32);
    row_sums = empty_like("row sums", transposed);
  }
  const Tensor buffer =
      scratch("attention workspace",
              efficient_workspace_bytes(query, node.saved[2], node.argument(0) != 0));
  launch_backward("efficient attention grad", node, forward_flops(query, node.saved[1]));
}

Tensor efficient(const Tensor& query, const Tensor& key, const Tensor& value, Tensor mask,
                 bool has_dropout) {
  if (mask) {
    const std::int64_t keys = key.size(2);
    mask = slice(pad_last(mask, round_up(keys, 8)), -1, keys);
    mask = expand(mask, query.shape().with(3, keys));
  }
  Op op(query, key, value, mask);
  for (const Tensor* operand : {&query, &key, &value, &std::as_const(mask)}) op.save(*operand);
  const Shape counter = {has_dropout ? 0 : 1};  // with dropout they stay on the host
  const Tensor seed = empty("random state", counter, DType::Int64);
  const Tensor offset = empty("random state", counter, DType::Int64);
  Tensor result = token_major("efficient attention", result_shape(query, value), query.dtype());
  const std::int64_t rows = op.is_active() ? round_up(query.size(2), 32) : 0;
  const Tensor log_sum = empty("log-sum-exp", per_row(query).with(2, rows), DType::Float32);
  if (is_half(query.dtype()) && widest_head(query, value) > 128) {
    empty("output accumulator", result.shape(), DType::Float32);
  }
  launch("efficient attention", {&query, &key, &value, &mask}, {&result},
         forward_flops(query, key));
  op.save_result(result);
  for (const Tensor* extra : {&log_sum, &seed, &offset}) op.save(*extra);
  return op.done(std::move(result), efficient_derivative, has_dropout);
}

// With no mask to read, it does FlashAttention's arithmetic.
double cudnn_flops(const Tensor& query, const Tensor& key, const Tensor& mask) {
  return forward_flops(query, key) / (mask ? 1 : 2);
}

// The workspace is the part that cuDNN's open front end asks for. Its closed engines may add to it.
void cudnn_derivative(Node& node) {
  const Tensor& query = node.saved[0];

  for (const int i : {0, 1, 2}) node.input_grads[i] = empty_like("grad", node.saved[i]);

  const Bytes floats = query.numel() + per_row(query).numel();
  const Tensor buffer = scratch("attention workspace", floats * size_of(DType::Float32));
  launch_backward("cuDNN attention grad", node, cudnn_flops(query, node.saved[1], node.saved[3]));
}

Tensor cudnn(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  Op op(query, key, value);
  for (const Tensor* operand : {&query, &key, &value, &mask}) op.save(*operand);
  const Tensor seed = empty("random state", Shape{1}, DType::Int64);
  const Tensor offset = empty_like("random state", seed);
  Tensor result = empty_like("cuDNN attention",
                             alias(query, {result_shape(query, value), query.layout().strides}));
  const Tensor log_sum = empty("log-sum-exp", per_row(query), DType::Float32);
  launch("cuDNN attention", {&query, &key, &value, &mask}, {&result},
         cudnn_flops(query, key, mask));
  op.save_result(result);
  for (const Tensor* extra : {&log_sum, &seed, &offset}) op.save(*extra);
  return op.done(std::move(result), cudnn_derivative);
}

Tensor flash(const Tensor& query, const Tensor& key, const Tensor& value, double probability) {
  const std::int64_t head_dim = query.size(3);
  if (const std::int64_t aligned = round_up(head_dim, 8); aligned != head_dim) {
    const Tensor wide_query = pad_last(query, aligned);
    const Tensor wide_key = pad_last(key, aligned);
    const Tensor wide_value = pad_last(value, aligned);
    return slice(flash(wide_query, wide_key, wide_value, probability), 3, head_dim);
  }
  const Tensor by_token_query = transpose(query, 1, 2);
  const Tensor by_token_key = transpose(key, 1, 2);
  const Tensor by_token_value = transpose(value, 1, 2);
  return transpose(flash_attention(by_token_query, by_token_key, by_token_value, probability), 1,
                   2);
}

// Softmax that gives zeros for a row that is masked out whole.
Tensor safe_softmax(const Tensor& scores) {
  Tensor probabilities = softmax(scores);
  const Tensor excluded = pointwise("isneginf", scores, DType::Bool);
  compute("all", scores.shape().with(-1, 1), DType::Bool, {&excluded});
  return probabilities;
}

// Ordinary operators in fp32, which keep the whole matrix of probabilities.
Tensor math(const Tensor& query, const Tensor& key, const Tensor& value, Tensor mask, bool causal,
            double probability) {
  const Autocast off(std::nullopt);
  const Tensor wide_query = to(query, DType::Float32);
  const Tensor wide_key = to(key, DType::Float32);
  const Tensor wide_value = to(value, DType::Float32);
  const Tensor scaled_query = scale(wide_query);
  if (!mask && causal) {
    Tensor allowed = empty("ones", Shape{query.size(2), key.size(2)}, DType::Bool);
    allowed = pointwise("tril", allowed);
    mask = pointwise("mask", allowed, DType::Float32);
  }
  // repeat_interleave copies even a single head, for which a view would do.
  const auto interleaved = [&](const Tensor& x) {
    return x.size(1) == query.size(1) ? x : contiguous(repeat_heads(x, query.size(1)));
  };
  const Tensor keys = interleaved(wide_key);
  const Tensor values = interleaved(wide_value);
  Tensor weights = matmul(scaled_query, scale(transpose(keys, 2, 3)));
  if (mask) weights = add_into(weights, mask);
  weights = safe_softmax(weights);
  weights = dropout(weights, probability);
  const Tensor returned_weights = to(weights, query.dtype());
  return to(matmul(weights, values), query.dtype());
}

}  // namespace

Tensor repeat_heads(const Tensor& x, std::int64_t heads) {
  if (x.size(1) == heads) return x;
  const Shape grouped = {x.size(0), x.size(1), 1, x.size(2), x.size(3)};
  return reshape(expand(reshape(x, grouped), grouped.with(2, heads / x.size(1))),
                 x.shape().with(1, heads));
}

Tensor grad_per_head(const Tensor& x, int dim, std::int64_t heads) {
  return x.size(dim) == heads ? Tensor() : empty("grad", x.shape().with(dim, heads), x.dtype());
}

SdpaCall describe_sdpa(const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor& mask, bool causal, double dropout_probability) {
  const auto is_strided = [](const Tensor& x) {
    return x && x.size(-1) != 1 && x.layout().strides[-1] != 1;
  };
  return {
      .capability = state().platform.capability,
      .torch = state().platform.torch,
      .dtype = state().autocast.value_or(query.dtype()),
      .head_dim = query.size(3),
      .masked = static_cast<bool>(mask),
      .grouped = key.size(1) != query.size(1),
      .dropout = dropout_probability > 0,
      .mask_needs_grad = state().grad_enabled && mask.requires_grad(),
      .value_head_dim = value.size(3),
      .causal_across_lengths = causal && !mask && key.size(2) != query.size(2),
      .strided = is_strided(query) || is_strided(key) || is_strided(value) || is_strided(mask),
  };
}

Tensor scaled_dot_product_attention(AttentionKernel kernel, const Tensor& query, const Tensor& key,
                                    const Tensor& value, const Tensor& mask, bool causal,
                                    double dropout_probability) {
  const Tensor given_mask = Autocast::lowered(mask);
  const Tensor v = Autocast::lowered(value);
  const Tensor k = Autocast::lowered(key);
  const Tensor q = Autocast::lowered(query);
  // Every call makes its own additive copy of a boolean mask.
  Tensor bias = mask && mask.dtype() == DType::Bool
                    ? compute("mask", mask.shape(), q.dtype(), {&mask})
                    : given_mask;
  switch (kernel) {
    case AttentionKernel::Flash:
      return flash(q, k, v, dropout_probability);
    case AttentionKernel::Efficient:
      return efficient(q, k, v, std::move(bias), dropout_probability > 0);
    case AttentionKernel::Cudnn:
      return cudnn(q, k, v, bias);
    case AttentionKernel::Math:
      break;
  }
  return math(q, k, v, bias, causal, dropout_probability);
}

}  // namespace dryfit::sim
