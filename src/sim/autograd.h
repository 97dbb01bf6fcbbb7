#pragma once

// PyTorch's autograd, as far as memory can tell: the same tensors are saved, the nodes run in the
// same order, and gradients are summed in place exactly when PyTorch may do so.

#include <array>
#include <functional>
#include <memory>

#include <span>

#include "sim/frame.h"
#include "sim/tensor.h"

namespace dryfit::sim {

// Fills `node.input_grads`. Results are reduced and cast to their inputs' shapes and types after
// it. It is not called where no output has a gradient.
using Derivative = void (*)(Node& node);
using Callback = std::function<void(Node& node)>;

struct Node {
  // Every node has places for so many inputs and saved tensors, which are absent unless given.
  static constexpr int kUsualInputs = 4;
  static constexpr int kUsualSaved = 8;

  struct Output {
    Shape shape;
    DType dtype = DType::Float32;
    Tensor grad;  // summed here until the node runs
  };
  struct Edge {
    Ref<Node> node;
    int output = 0;
  };
  enum class SavedIn : std::uint8_t { Node, Frame, Host };

  int references = 0;
  int waiting_for = 0;  // consumers that have yet to run
  const Simulation* simulation = nullptr;
  std::uint64_t sequence = 0;
  Derivative derivative = nullptr;  // none for a leaf
  Site site;
  int input_count = 0;  // up to the last that needs a gradient
  int output_count = 0;
  int saved_count = 0;
  bool saves_in_frame = false;
  bool saves_on_host = false;
  std::uint32_t frame_slot = 0;
  float repeats = 1;
  Slots<Edge, kUsualInputs> inputs;
  Slots<Tensor, kUsualInputs> input_grads;
  Slots<Tensor, kUsualSaved> saved;  // released once the node has run
  Slots<SavedIn, kUsualSaved> saved_in;
  Tensor kept;  // released only with the graph
  Tensor retained;
  Tensor leaf_grad;
  Ref<Node> wrapped;  // by CopySlices: the operator that wrote into a view
  std::array<std::int64_t, 4> arguments{};
  std::shared_ptr<Frame> frame;
  Callback hook;  // called just before the node runs
  Slots<Output, 1> outputs;
  Shape sizes;  // see Op::note

  Tensor& grad(int output = 0) { return outputs[output].grad; }
  bool needs(int input) const { return input < input_count && inputs[input].node; }
  const Output& input(int index) const { return inputs[index].node->outputs[inputs[index].output]; }
  int argument(int index) const { return static_cast<int>(arguments[index]); }

  static void destroy(Node* node);
};

// The derivative of whatever leaves its input's values as they are.
inline void pass_through(Node& node) { node.input_grads[0] = node.grad(); }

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
  explicit Op(std::span<const Tensor> inputs);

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
  void hook(Callback callback) {
    if (node_) node_->hook = std::move(callback);
  }
  // A list of numbers for the derivative, which finds it in Node::sizes.
  void note(const Shape& sizes) {
    if (node_) node_->sizes = sizes;
  }

  void derive(Derivative derivative, const std::array<std::int64_t, 4>& arguments = {}) {
    if (!node_) return;
    node_->derivative = derivative;
    node_->arguments = arguments;
  }
  void output(const Tensor& result) {
    if (active_) add_output(result);
  }
  Tensor done(Tensor result, Derivative derivative, std::int64_t first = 0, std::int64_t second = 0,
              std::int64_t third = 0, std::int64_t fourth = 0) {
    derive(derivative, {first, second, third, fourth});
    output(result);
    return result;
  }
  // For an operator that has written into its first input, which is `target`. Every handle to it,
  // to its base and to that one's views has the new history.
  Tensor done_in_place(const Tensor& target, Derivative derivative, std::int64_t first = 0,
                       std::int64_t second = 0, std::int64_t third = 0, std::int64_t fourth = 0) {
    derive(derivative, {first, second, third, fourth});
    if (active_ && is_differentiable(target.dtype())) rebase_history(target);
    return target;
  }

 private:
  void start(Operands inputs);
  void save_active(const Tensor& tensor);
  void add_output(const Tensor& result);
  void rebase_history(const Tensor& target);

  bool active_ = false;
  Ref<Node> node_;  // absent while a checkpoint recomputes: that graph is never run
};

// tensor.requires_grad_(): the graph then keeps the tensor, and its gradient, alive.
void require_grad(const Tensor& tensor);

// A leaf's .grad.
inline Tensor& grad_of(const Tensor& leaf) { return leaf->producer->leaf_grad; }

// Replaces those of `tensors` that need a gradient by the same tensors, as the outputs of one node
// that calls back when their gradients are complete.
void mark(std::span<Tensor> tensors, Callback callback);
inline Tensor marked(Tensor tensor, Callback callback) {
  mark({&tensor, 1}, std::move(callback));
  return tensor;
}

// At the end of the current simulation. As in PyTorch, a node that never ran may hold a tensor that
// holds the node: through its checkpoint's block, or after a change in place.
void release_cycles();

// Passes by a root that has no graph or no gradient.
void backward(std::span<const Tensor> roots, std::span<const Tensor> grads);
inline void backward(const Tensor& root, const Tensor& grad) { backward({&root, 1}, {&grad, 1}); }

}  // namespace dryfit::sim
