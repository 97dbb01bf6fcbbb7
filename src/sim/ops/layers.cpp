// Embeddings, normalisation and dropout.

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// ATen/native/cuda/Embedding.cu sorts the ids beyond this many, and sums them ten rows at a time.
constexpr std::int64_t kMostUnsortedIds = 3072;
constexpr std::int64_t kRowsPerPartialSum = 10;

void embedding_derivative(Node& node) {
  const Tensor grad = contiguous(node.grad());
  const Shape& table = node.input(0).shape;
  const std::int64_t ids = node.saved[0].numel();
  const bool sorts = ids > kMostUnsortedIds;
  const Bytes index_bytes = sorts ? ids * size_of(DType::Int64) : 0;

  const Tensor sorted = scratch("sorted ids", index_bytes);
  const Tensor places = scratch("sorted ids", index_bytes);
  {
    const Tensor range = scratch("sorted ids", index_bytes);
    scratch("sort buffer", 2 * index_bytes);
  }
  node.input_grads[0] = compute("embedding grad", table, grad.dtype(), {&grad, &node.saved[0]});
  if (!sorts) return;
  const Tensor offsets = scratch("segment offsets", index_bytes);
  const std::int64_t partial_sums = ids / kRowsPerPartialSum + std::min(ids, table[0]);
  empty("partial sums", Shape{partial_sums, table[1]}, DType::Float32);
}

Value embedding_rule(Arguments a) {
  if (a[1].tensor().rank() != 2) throw Error("expected a matrix of embeddings");
  if (!a[3].is_none() || flag_from(a[6])) throw Error("max_norm and sparse are not modelled");
  return embedding(a[0].tensor(), a[1].tensor());
}

// For many narrow rows, the parameters' gradients are summed by blocks of rows first
// (LaunchGammaBetaBackwardCUDAKernel in ATen/native/cuda/layer_norm_kernel.cu).
void sum_by_blocks(const Node& node, std::int64_t rows, std::int64_t width) {
  constexpr std::int64_t kFewestRows = 1 << 16;
  constexpr std::int64_t kMostBlocks = 1 << 15;
  constexpr std::int64_t kTile = 32;
  if (rows <= kFewestRows || width / kTile >= state().platform.multiprocessors / 2) return;
  const std::int64_t blocks = std::min(kMostBlocks / ceil_div(width, kTile), ceil_div(rows, kTile));
  std::array<Tensor, 2> partial;
  for (const int i : {0, 1}) {
    if (node.needs(i + 1))
      partial[i] = empty("partial sums", Shape{blocks, width}, node.input(i + 1).dtype);
  }
  for (const Tensor& sums : partial) {
    if (sums) sum_to(sums, {width});
  }
}

// The argument is the number of elements that are normalised together.
void row_norm_derivative(Node& node) {
  const Tensor input = contiguous(node.saved[1]);
  for (const int i : {0, 1, 2}) {
    if (node.needs(i))
      node.input_grads[i] = empty("grad", node.input(i).shape, node.input(i).dtype);
  }
  const Tensor grad = contiguous(node.grad());
  for (const int i : {0, 1, 2}) {
    if (node.needs(i)) launch("grad", {&grad, &input}, {&node.input_grads[i]});
  }
  if (const std::int64_t width = node.arguments[0]; width > 0)
    sum_by_blocks(node, input.numel() / width, width);
}

// The last `dims` dimensions are normalised together. RMSNorm does not centre them.
Tensor row_norm(const char* name, const Tensor& x, const Tensor& weight, const Tensor& bias,
                int dims, bool centres) {
  const Tensor shift = Autocast::widened(bias);
  const Tensor gain = Autocast::widened(weight);
  const Tensor input = Autocast::widened(x);
  Op op(input, gain, shift);
  for (const Tensor* operand : {&shift, &input, &gain}) op.save(*operand);
  const Tensor rows = contiguous(detach(input));
  Tensor result = compute(name, x.shape(), input.dtype(), {&input, &gain, &shift});
  Shape per_row = x.shape();
  std::int64_t width = 1;
  for (int dim = -dims; dim < 0; ++dim) width *= std::exchange(per_row[dim], 1);
  const Tensor mean = centres ? empty("mean", per_row, DType::Float32) : Tensor();
  const Tensor deviation = empty("deviation", per_row, DType::Float32);
  op.save(mean);
  op.save(deviation);
  return op.done(std::move(result), row_norm_derivative, width);
}

// Returns how many dimensions are normalised.
int check_row_norm(const Tensor& x, const Value& normalized_shape, Arguments parameters) {
  const Shape shape = shape_from(normalized_shape);
  if (shape.rank() == 0 || shape.rank() > x.rank() ||
      !std::equal(shape.begin(), shape.end(), x.shape().end() - shape.rank()))
    throw Error("normalized_shape is not the end of the input's shape");
  for (const Value& parameter : parameters) {
    if (!parameter.is_none() && parameter.tensor().shape() != shape)
      throw Error("a parameter's shape is not normalized_shape");
  }
  return shape.rank();
}

Value layer_norm_rule(Arguments a) {
  const int dims = check_row_norm(a[0].tensor(), a[1], a.subspan(2, 2));
  return row_norm("layer_norm", a[0].tensor(), a[2].tensor_or_none(), a[3].tensor_or_none(), dims,
                  true);
}

Value rms_norm_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Tensor weight = a[2].tensor_or_none();
  const int dims = check_row_norm(x, a[1], a.subspan(2, 1));
  if (!weight || weight.dtype() == x.dtype() || state().autocast)
    return row_norm("rms_norm", x, weight, {}, dims, false);

  // rms_norm_composite in ATen/native/layer_norm.cpp.
  const Tensor wide = to(x, promote(x.dtype(), DType::Float32));
  Tensor factor = mean(pow(wide), ~Dims() << (x.rank() - dims), true);
  factor = rsqrt(factor);
  Tensor result = wide * factor;
  result = result * weight;
  result = contiguous(result);
  return to(result, x.dtype());
}

// Of a tensor whose second dimension has the channels, with a parameter for each.
void check_channels(const Tensor& x, Arguments parameters) {
  if (x.rank() < 2) throw Error("expected a batch of channels");
  for (const Value& parameter : parameters) {
    if (!parameter.is_none() && parameter.tensor().shape() != Shape{x.size(1)})
      throw Error("expected a parameter for each channel");
  }
}

void channel_parameter_grads(Node& node) {
  for (const int i : {1, 2}) {
    if (!node.needs(i)) continue;
    node.input_grads[i] =
        compute("grad", node.input(i).shape, node.input(i).dtype, {&node.grad(), &node.saved[0]});
  }
}

Value group_norm_rule(Arguments a) {
  check_channels(a[0].tensor(), a.subspan(2, 2));
  const Tensor shift = Autocast::widened(a[3].tensor_or_none());
  const Tensor gain = Autocast::widened(a[2].tensor_or_none());
  const Tensor input = Autocast::widened(a[0].tensor());
  Op op(input, gain, shift);
  op.save(input);
  op.save(gain);
  Tensor result = compute("group_norm", input.shape(), input.dtype(), {&input, &gain, &shift});
  contiguous(detach(input));
  return op.done(std::move(result), [](Node& node) {
    const Tensor grad = contiguous(node.grad());
    const Tensor x = contiguous(node.saved[0]);
    if (node.needs(0)) node.input_grads[0] = compute("grad", x.shape(), x.dtype(), {&grad, &x});
    channel_parameter_grads(node);
  });
}

Value batch_norm_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  check_channels(x, a.subspan(1, 4));
  const Tensor gain = a[3].tensor_or_none();
  const Tensor shift = a[4].tensor_or_none();
  Op op(x, gain, shift);
  op.save(x);
  op.save(gain);
  Tensor result = pointwise("batch_norm", x);
  return op.done(std::move(result), [](Node& node) {
    if (node.needs(0)) node.input_grads[0] = elementwise("grad", node.saved[0], node.grad());
    channel_parameter_grads(node);
  });
}

Value dropout_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const double probability = a[1].is_none() ? 0.5 : a[1].number();
  if (probability == 0 || !flag_from(a[2], true) || !state().training) return x;
  if (flag_from(a[3])) return multiply_into(x, pointwise("dropout mask", x));
  return probability == 1 ? scale(x) : dropout(x, probability);
}

constexpr auto kLayerRules = std::to_array<Rule>({
    {"embedding", "input weight padding_idx max_norm norm_type scale_grad_by_freq sparse",
     embedding_rule},
    {"layer_norm", "input normalized_shape weight bias eps", layer_norm_rule},
    {"rms_norm", "input normalized_shape weight eps", rms_norm_rule},
    {"group_norm", "input num_groups weight bias eps", group_norm_rule},
    {"batch_norm", "input running_mean running_var weight bias training momentum eps",
     batch_norm_rule},
    {"dropout", "input p training|train inplace", dropout_rule},
});

}  // namespace

Rules layer_rules() { return kLayerRules; }

Tensor embedding(const Tensor& ids, const Tensor& weight) {
  Op op(weight);
  op.save(ids);
  Shape shape = ids.shape();
  shape.push_back(weight.size(1));
  return op.done(compute("embedding", shape, weight.dtype(), {&ids, &weight}),
                 embedding_derivative);
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return row_norm("layer_norm", x, weight, bias, 1, true);
}

Tensor dropout(const Tensor& x, double probability) {
  if (probability == 0 || !state().training) return x;
  Op op(x);
  const Tensor mask = empty_like("dropout mask", x, DType::Bool);
  Tensor result = empty_like("dropout", x);
  launch("dropout", {&x}, {&result, &mask});
  op.save(mask);
  return op.done(std::move(result), [](Node& node) {
    node.input_grads[0] = pointwise("grad", node.grad(), node.saved[0], node.grad().dtype());
  });
}

}  // namespace dryfit::sim
