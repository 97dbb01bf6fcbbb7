#include "sim/checkpoint.h"

#include "sim/autocast.h"

namespace dryfit::sim {
namespace {

Tensor run_again(const Frame& frame, const Tensor& input) {
  const Scoped recording(state().grad_enabled, true);
  const auto label = labelled(Category::Activations);
  const Autocast autocast(frame.autocast);
  return frame.block(input);
}

void run_inner_backward(Node& node) {
  const Tensor input = detach(node.saved[0]);
  require_grad(input);
  const Tensor output = run_again(*node.frame, input);
  backward(output, node.grad());
  node.input_grads[0] = grad_of(input);
}

}  // namespace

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
  const Scoped recomputing(recomputing_, true);
  const Scoped active(state().frame, this);
  const Scoped unwinding(state().unwinding, false);
  recomputed_.reserve(slots_);
  run_again(*this, input);
  kept_.clear();
}

Tensor checkpoint(Block block, const Tensor& input) {
  const auto frame = std::make_shared<Frame>(std::move(block), input);
  const Scoped active(state().frame, frame.get());
  return frame->block(input);
}

Tensor reentrant_checkpoint(Block block, const Tensor& input) {
  Op op(input);
  op.save(input);
  const auto frame = std::make_shared<Frame>(std::move(block), Tensor());
  op.attach(frame);
  const auto recording = no_grad();
  return op.done(frame->block(input), run_inner_backward);
}

}  // namespace dryfit::sim
