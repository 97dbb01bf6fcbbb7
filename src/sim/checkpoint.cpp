#include "sim/checkpoint.h"

#include "sim/autocast.h"
#include "sim/offload.h"

namespace dryfit::sim {
namespace {

Tensor run_again(const Frame& frame, const BlockInputs& inputs) {
  const Scoped recording(state().grad_enabled, true);
  const auto label = labelled(Category::Activations);
  const Autocast autocast(frame.autocast);
  return frame.block(inputs);
}

void run_inner_backward(Node& node) {
  BlockInputs inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.saved[i]) inputs[i] = detach(node.saved[i]);
    if (node.needs(i)) require_grad(inputs[i]);
  }
  const Tensor output = run_again(*node.frame, inputs);
  backward(output, node.grad());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.needs(i)) node.input_grads[i] = grad_of(inputs[i]);
  }
}

}  // namespace

void Frame::save_inputs(const BlockInputs& inputs) {
  Frame* outer = state().frame;
  if (outer == nullptr) {
    inputs_ = inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs_on_host_[i] = send_to_host(inputs_[i]);
    return;
  }
  outer_ = outer->shared_from_this();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    slots_in_outer_[i] = outer->next_slot();
    outer->pack(inputs[i]);
  }
}

void Frame::pack(const Tensor& tensor) {
  if (!recomputing_) {
    ++slots_;
  } else if (recomputed_.size() < slots_) {
    recomputed_.push_back(tensor);
    if (recomputed_.size() == slots_) state().unwinding = true;
  }
}

Tensor Frame::unpack(std::uint32_t slot) {
  if (recomputed_.empty()) recompute();
  return std::move(recomputed_[slot]);
}

void Frame::recompute() {
  BlockInputs inputs = inputs_;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs_on_host_[i]) fetch_from_host(inputs[i]);
    if (inputs_on_host_[i] && inputs_[i].requires_grad()) {
      require_grad(inputs[i]);
      inputs[i]->is_leaf = false;  // so that autocast does not cache it
    }
    if (const auto slot = slots_in_outer_[i]) inputs[i] = outer_->unpack(*slot);
  }
  const Scoped recomputing(recomputing_, true);
  const Scoped active(state().frame, this);
  const Scoped unwinding(state().unwinding, false);
  recomputed_.reserve(slots_);
  run_again(*this, inputs);
  kept_.clear();
}

Tensor checkpoint(Block block, const BlockInputs& inputs) {
  const auto frame = std::make_shared<Frame>(std::move(block));
  frame->save_inputs(inputs);
  const Scoped active(state().frame, frame.get());
  return frame->block(inputs);
}

Tensor reentrant_checkpoint(Block block, const BlockInputs& inputs) {
  Op op(inputs[0], inputs[1], inputs[2]);
  for (const Tensor& input : inputs) op.save(input);
  const auto frame = std::make_shared<Frame>(std::move(block));
  op.attach(frame);
  const auto recording = no_grad();
  return op.done(frame->block(inputs), run_inner_backward);
}

}  // namespace dryfit::sim
