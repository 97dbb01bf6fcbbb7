#pragma once

// PyTorch's autograd, as far as memory can tell: the same tensors are saved, the nodes run in the
// same order, and gradients are summed in place exactly when PyTorch may do so.

#include <array>
#include <functional>
#include <memory>

#include "sim/tensor.h"

namespace dryfit::sim {

inline constexpr int kMaxInputs = 4;
inline constexpr int kMaxOutputs = 3;
inline constexpr int kMaxSaved = 8;

// Fills `node.input_grads`. Results are reduced and cast to their inputs' shapes and types after
// it.
using Derivative = void (*)(Node& node);

// A part of the forward pass that a checkpoint can run again.
// It takes the hidden states, and whatever else from outside it may need a gradient.
using BlockInputs = std::array<Tensor, 3>;
using Block = std::function<Tensor(const BlockInputs&)>;

struct Node {
  struct Output {
    Shape shape;
    DType dtype = DType::Float32;
    Tensor grad;  // summed here until the node runs
  };

  int references = 0;
  int waiting_for = 0;  // consumers that have yet to run
  std::uint64_t sequence = 0;
  Derivative derivative = nullptr;  // none for a leaf
  Site site;
  std::uint8_t output_count = 0;
  std::uint8_t saved_count = 0;
  std::uint8_t saved_in_frame = 0;  // one bit for each saved tensor that a checkpoint dropped
  std::uint8_t saved_on_host = 0;   // likewise
  std::uint32_t frame_slot = 0;
  float repeats = 1;
  std::array<std::uint8_t, kMaxInputs> input_output{};
  std::array<Ref<Node>, kMaxInputs> inputs;
  std::array<Tensor, kMaxInputs> input_grads;
  std::array<Tensor, kMaxSaved> saved;  // released once the node has run
  Tensor kept;                          // released only with the graph
  Tensor retained;
  Tensor leaf_grad;
  std::array<std::int64_t, 2> arguments{};
  std::shared_ptr<Frame> frame;
  std::array<Output, kMaxOutputs> outputs;

  Tensor& grad(int output = 0) { return outputs[output].grad; }
  bool needs(int input) const { return static_cast<bool>(inputs[input]); }
  const Output& input(int index) const { return inputs[index]->outputs[input_output[index]]; }
  int argument(int index) const { return static_cast<int>(arguments[index]); }

  static void destroy(Node* node);
};

// The derivative of whatever leaves its input's values as they are.
inline void pass_through(Node& node) { node.input_grads[0] = node.grad(); }

// What a checkpoint remembers of its block. In the first run of a non-reentrant one it only counts
// the tensors that autograd would save; in the second it collects them.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  explicit Frame(Block function) : block(std::move(function)), autocast(state().autocast) {}

  // Inside another checkpoint, the inputs are among what that one drops and recomputes.
  void save_inputs(const BlockInputs& inputs);

  bool is_recomputing() const { return recomputing_; }
  std::uint32_t next_slot() const { return slots_; }
  void pack(const Tensor& tensor);
  void keep(const Tensor& tensor) { kept_.push_back(tensor); }
  Tensor unpack(std::uint32_t slot);

  const Block block;
  const std::optional<DType> autocast;

 private:
  void recompute();

  BlockInputs inputs_;
  std::bitset<std::tuple_size_v<BlockInputs>> inputs_on_host_;
  std::shared_ptr<Frame> outer_;
  std::array<std::optional<std::uint32_t>, std::tuple_size_v<BlockInputs>> slots_in_outer_;
  std::uint32_t slots_ = 0;
  bool recomputing_ = false;
  std::vector<Tensor> recomputed_;
  std::vector<Tensor> kept_;
};

// Builds the node of one differentiable operator. It does nothing unless an input needs a gradient.
// Save inputs before computing: a checkpoint's second run stops at its last saved tensor.
class Op {
 public:
  explicit Op(const Tensor& a, const Tensor& b = {}, const Tensor& c = {}, const Tensor& d = {}) {
    if (state().grad_enabled &&
        (a.requires_grad() || b.requires_grad() || c.requires_grad() || d.requires_grad())) {
      start({&a, &b, &c, &d});
    }
  }

  bool is_active() const { return active_; }

  // An absent tensor keeps its place in Node::saved.
  void save(const Tensor& tensor) {
    if (active_) save_active(tensor);
  }
  void save_if(bool needed, const Tensor& tensor) { needed ? save(tensor) : save({}); }
  void save_result(const Tensor& result) {
    if (active_) save_active(detach(result));
  }
  // Holds a tensor as an attribute of a custom function's context does, out of checkpoints' reach.
  void keep(const Tensor& tensor);
  void attach(std::shared_ptr<Frame> frame) {
    if (node_) node_->frame = std::move(frame);
  }

  void output(const Tensor& result) {
    if (active_) add_output(result);
  }
  Tensor done(Tensor result, Derivative derivative, std::int64_t first = 0,
              std::int64_t second = 0) {
    if (node_) {
      node_->derivative = derivative;
      node_->arguments = {first, second};
    }
    output(result);
    return result;
  }

 private:
  void start(const std::array<const Tensor*, kMaxInputs>& inputs);
  void save_active(const Tensor& tensor);
  void add_output(const Tensor& result);

  bool active_ = false;
  Ref<Node> node_;  // absent while a checkpoint recomputes: that graph is never run
};

// tensor.requires_grad_(): the graph then keeps the tensor, and its gradient, alive.
void require_grad(const Tensor& tensor);

// A leaf's .grad.
inline Tensor& grad_of(const Tensor& leaf) { return leaf->producer->leaf_grad; }

// The same tensor, in a graph that calls Simulation::on_mark when its gradient is complete.
Tensor marked(const Tensor& tensor, std::int64_t mark);

void backward(const Tensor& root, const Tensor& grad);

}  // namespace dryfit::sim
