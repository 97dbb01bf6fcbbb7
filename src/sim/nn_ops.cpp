#include "sim/autocast.h"
#include "sim/autograd.h"
#include "sim/ops.h"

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

void layer_norm_derivative(Node& node) {
  const Tensor grad = contiguous(node.grad());
  const Tensor input = contiguous(node.saved[1]);
  for (const int i : {0, 1, 2}) {
    if (!node.needs(i)) continue;
    node.input_grads[i] =
        compute("grad", node.input(i).shape, node.input(i).dtype, {&grad, &input});
  }
}

void convolution_derivative(Node& node) {
  const Tensor grad = contiguous(node.grad());
  for (const int i : {0, 1, 2}) {
    if (!node.needs(i)) continue;
    node.input_grads[i] = compute("convolution grad", node.input(i).shape, grad.dtype(),
                                  {&grad, &node.saved[0], &node.saved[1]});
  }
}

void softmax_derivative(Node& node) {
  node.input_grads[0] = empty("grad", node.input(0).shape, node.input(0).dtype);
  const Tensor product = pointwise("mul", node.grad(), node.saved[0]);
  launch("softmax grad", {&product, &node.saved[0]}, {&node.input_grads[0]});
}

Tensor normalised(const char* name, const Tensor& x, DType dtype, Derivative derivative) {
  Op op(x);
  Tensor result = compute(name, x.shape(), dtype, {&x});
  op.save_result(result);
  return op.done(std::move(result), derivative);
}

void grad_of_input_size(Node& node) {
  node.input_grads[0] =
      compute("grad", node.input(0).shape, node.input(0).dtype, {&node.grad(), &node.saved[0]});
}

}  // namespace

Tensor embedding(const Tensor& ids, const Tensor& weight) {
  Op op(weight);
  op.save(ids);
  Shape shape = ids.shape();
  shape.push_back(weight.size(1));
  return op.done(compute("embedding", shape, weight.dtype(), {&ids, &weight}),
                 embedding_derivative);
}

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const Shape& shape) {
  const Tensor offset = Autocast::lowered(bias);
  const Tensor kernels = Autocast::lowered(weight);
  const Tensor input = Autocast::lowered(x);
  Op op(input, kernels, offset);
  op.save(input);
  op.save(kernels);
  Tensor result = empty("convolution", shape, input.dtype());
  const std::int64_t depth = weight.numel() / weight.size(0);
  launch("convolution", {&input, &kernels}, {&result},
         2.0 * static_cast<double>(result.numel()) * static_cast<double>(depth));
  return op.done(std::move(result), convolution_derivative);
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor shift = Autocast::widened(bias);
  const Tensor gain = Autocast::widened(weight);
  const Tensor input = Autocast::widened(x);
  Op op(input, gain, shift);
  for (const Tensor* operand : {&shift, &input, &gain}) op.save(*operand);
  const Tensor rows = contiguous(detach(input));
  Tensor result = compute("layer_norm", x.shape(), input.dtype(), {&input, &gain, &shift});
  const Tensor mean = empty("mean", x.shape().with(-1, 1), DType::Float32);
  const Tensor deviation = empty_like("deviation", mean);
  op.save(mean);
  op.save(deviation);
  return op.done(std::move(result), layer_norm_derivative);
}

Tensor softmax(const Tensor& x, std::optional<DType> dtype) {
  const DType wanted = dtype.value_or(state().autocast ? DType::Float32 : x.dtype());
  // Only fp16 has a kernel that widens as it reads.
  const bool widens = x.dtype() == DType::Float16 && wanted == DType::Float32;
  return normalised("softmax", widens ? x : to(x, wanted), wanted, softmax_derivative);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  const Tensor narrow = normalised("log_softmax", logits, logits.dtype(), grad_of_input_size);
  const Tensor log_probabilities = Autocast::widened(narrow);
  Op op(log_probabilities);
  op.save(log_probabilities);
  op.save(labels);
  return op.done(compute("loss", {}, log_probabilities.dtype(), {&log_probabilities, &labels}),
                 grad_of_input_size);
}

}  // namespace dryfit::sim
