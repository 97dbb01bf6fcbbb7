#include "sim/checkpoint.h"

#include "sim/autocast.h"
#include "sim/offload.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

bool can_have_gradient(const Tensor& tensor) { return tensor && is_differentiable(tensor.dtype()); }

// As _recomputation_hook packs it. An inner checkpoint still asks whether it needs a gradient.
Tensor without_graph(const Tensor& tensor) {
  if (!tensor.requires_grad() || tensor->is_leaf) return tensor;
  Tensor packed = detach(tensor);
  packed->requires_grad = true;
  return packed;
}

Tensors run_again(const Frame& frame, const Tensors& inputs) {
  const Scoped recording(state().grad_enabled, true);
  const auto label = labelled(Category::Activations);
  const Autocast autocast(frame.autocast);
  return frame.block(inputs);
}

void run_inner_backward(Node& node) {
  Tensors inputs(node.saved_count);
  for (int i = 0; i < node.saved_count; ++i) {
    if (node.saved[i]) inputs[i] = detach(node.saved[i]);
    if (node.needs(i)) require_grad(inputs[i]);
  }
  // A custom function is given zeros for an output that had no gradient.
  Tensors grads(node.output_count);
  for (int i = 0; i < node.output_count; ++i) {
    const Node::Output& output = node.outputs[i];
    grads[i] = output.grad ? output.grad : filled("zero grad", output.shape, output.dtype);
  }
  Tensors of_integers;
  for (const auto& [shape, dtype] : node.frame->integer_outputs)
    of_integers.push_back(filled("zero grad", shape, dtype));
  Tensors outputs = run_again(*node.frame, inputs);
  std::erase_if(outputs, [](const Tensor& output) { return !can_have_gradient(output); });
  backward(outputs, grads);
  for (int i = 0; i < node.input_count; ++i) {
    if (node.needs(i)) node.input_grads[i] = grad_of(inputs[i]);
  }
}

}  // namespace

void Frame::save_inputs(const Tensors& inputs) {
  Frame* outer = state().frame;
  if (outer != nullptr) outer_ = outer->shared_from_this();
  inputs_.resize(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Input& input = inputs_[i];
    if (outer == nullptr) {
      input.tensor = inputs[i];
      input.on_host = send_to_host(input.tensor);
    } else if (inputs[i]) {
      input.slot_in_outer = outer->next_slot();
      outer->pack(inputs[i]);
    }
  }
}

void Frame::pack(const Tensor& tensor) {
  if (!recomputing_) {
    ++slots_;
  } else if (recomputed_.size() < slots_) {
    const bool is_dropped = recomputed_.size() < dropped_.size() && dropped_[recomputed_.size()];
    recomputed_.push_back(is_dropped ? Tensor() : keeps_graph ? without_graph(tensor) : tensor);
    if (recomputed_.size() == slots_) state().unwinding = true;
  }
}

void Frame::drop(std::uint32_t slot) {
  if (slot < recomputed_.size()) return recomputed_[slot].reset();
  if (slot >= dropped_.size()) dropped_.resize(slot + 1);
  dropped_[slot] = keeps_graph = true;
}

Tensor Frame::unpack(std::uint32_t slot) {
  if (recomputed_.empty()) recompute();
  return std::move(recomputed_[slot]);
}

void Frame::recompute() {
  Tensors inputs;
  inputs.reserve(inputs_.size());
  for (const Input& saved : inputs_) {
    Tensor& input = inputs.emplace_back(saved.tensor);
    if (saved.on_host) fetch_from_host(input);
    if (saved.on_host && saved.tensor.requires_grad()) {
      require_grad(input);
      input->is_leaf = false;  // so that autocast does not cache it
    }
    if (saved.slot_in_outer) input = outer_->unpack(*saved.slot_in_outer);
  }
  const Scoped recomputing(recomputing_, true);
  const Scoped active(state().frame, this);
  const Scoped unwinding(state().unwinding, false);
  recomputed_.reserve(slots_);
  run_again(*this, inputs);
  kept_.clear();
}

Tensors checkpoint(Block block, const Tensors& inputs) {
  const auto frame = std::make_shared<Frame>(std::move(block));
  frame->save_inputs(inputs);
  const Scoped active(state().frame, frame.get());
  return frame->block(inputs);
}

Tensors reentrant_checkpoint(Block block, const Tensors& inputs) {
  Op op(inputs);
  for (const Tensor& input : inputs) op.save(input);
  const auto frame = std::make_shared<Frame>(std::move(block));
  op.attach(frame);
  const auto recording = no_grad();
  Tensors outputs = frame->block(inputs);
  op.derive(run_inner_backward);
  for (Tensor& output : outputs) {
    if (output && !can_have_gradient(output))
      frame->integer_outputs.emplace_back(output.shape(), output.dtype());
    if (!op.is_active() || !can_have_gradient(output)) continue;
    if (output->references > 1) output = detach(output);  // an input, or a tensor from outside
    op.output(output);
  }
  return outputs;
}

}  // namespace dryfit::sim
