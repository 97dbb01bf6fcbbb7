#include "sim/tensor.h"

namespace dryfit::sim {
namespace {

thread_local Pool<TensorData> pool;

// Takes over one hold on `storage`.
Tensor handle(TensorId storage, const Layout& layout, DType dtype) {
  TensorData* data = pool.take();
  data->layout = layout;
  data->storage = storage;
  data->dtype = dtype;
  data->producer = nullptr;
  data->output = data->version = 0;
  data->requires_grad = data->is_leaf = data->is_view = false;
  return Tensor(data);
}

Layout dense_like(const Layout& layout) {
  return is_dense(layout) ? layout : pointwise_layout(layout, layout);
}

std::uint16_t append(std::vector<TensorId>& list, Operands operands) {
  const std::size_t before = list.size();
  for (const Tensor* operand : operands) {
    if (*operand && (*operand)->storage != kNoStorage) list.push_back((*operand)->storage);
  }
  return static_cast<std::uint16_t>(list.size() - before);
}

}  // namespace

void TensorData::destroy(TensorData* data) {
  Node* producer = data->producer;
  state().release(data->storage);
  const Ref<TensorData> base = std::move(data->base);
  pool.give_back(data);
  if (producer != nullptr) release_node(producer);
}

Tensor empty(const char* op, const Layout& layout, DType dtype) {
  return handle(state().allocate(op, layout.shape, dtype), layout, dtype);
}

Tensor empty_like(const char* op, const Tensor& like, DType dtype) {
  if (is_contiguous(like.layout())) return empty(op, like.layout(), dtype);
  return empty(op, dense_like(like.layout()), dtype);
}

Tensor placeholder(const Shape& shape, DType dtype) {
  return handle(kNoStorage, contiguous_layout(shape), dtype);
}

Tensor scratch(const char* op, Bytes bytes) {
  const auto label = labelled(Category::Workspaces);
  return empty(op, Shape{bytes}, DType::UInt8);
}

Tensor alias(const Tensor& tensor, const Layout& layout) {
  state().hold(tensor->storage);
  return handle(tensor->storage, layout, tensor.dtype());
}

Tensor view_of(const Tensor& tensor, const Layout& layout) {
  Tensor view = alias(tensor, layout);
  view->is_view = true;
  if (state().grad_enabled) {
    view->base = tensor.whole();
    view->version = view->base->version;
  }
  return view;
}

void relabel(const Tensor& tensor, Category category) {
  if (tensor->storage != kNoStorage) state().trace.tensors[tensor->storage].category = category;
}

void launch(const char* op, Operands inputs, Operands outputs, double flops) {
  Simulation& simulation = state();
  if (simulation.unwinding) return;
  Trace& trace = simulation.trace;
  const auto first = static_cast<std::uint32_t>(trace.operands.size());
  const std::uint16_t read = append(trace.operands, inputs);
  const std::uint16_t written = append(trace.operands, outputs);
  trace.operators.push_back({op, flops, static_cast<std::uint32_t>(trace.events.size()), first,
                             read, written, simulation.repeats});
}

void launch(const char* op, std::span<const Tensor> inputs, const Tensor& output) {
  // An operator of the trace has room for so many operands, and PyTorch's kernels take fewer.
  constexpr std::size_t kMostOperands = 1024;
  Simulation& simulation = state();
  if (simulation.unwinding) return;
  Trace& trace = simulation.trace;
  const auto first = static_cast<std::uint32_t>(trace.operands.size());
  std::uint16_t read = 0;
  for (const Tensor& input : inputs.first(std::min(inputs.size(), kMostOperands)))
    read += append(trace.operands, {&input});
  const std::uint16_t written = append(trace.operands, {&output});
  trace.operators.push_back({op, 0, static_cast<std::uint32_t>(trace.events.size()), first, read,
                             written, simulation.repeats});
}

Tensor compute(const char* op, const Shape& shape, DType dtype, Operands inputs) {
  Tensor result = empty(op, shape, dtype);
  launch(op, inputs, {&result});
  return result;
}

Tensor pointwise(const char* op, const Tensor& x, DType dtype) {
  Tensor result = empty_like(op, x, dtype);
  launch(op, {&x}, {&result});
  return result;
}

Tensor pointwise(const char* op, const Tensor& a, const Tensor& b, DType dtype) {
  Tensor result = empty(op, pointwise_layout(a.layout(), b.layout()), dtype);
  launch(op, {&a, &b}, {&result});
  return result;
}

Tensor pointwise(const char* op, const Tensor& a, const Tensor& b) {
  // A scalar tensor does not widen a floating operand.
  const bool scalar = b.shape().rank() == 0 && a.shape().rank() > 0 && is_floating(a.dtype());
  return pointwise(op, a, b, scalar ? a.dtype() : promote(a.dtype(), b.dtype()));
}

}  // namespace dryfit::sim
