#include "sim/autograd.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "sim/offload.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

struct Graph {
  Pool<Node> pool;
  std::uint64_t sequence = 0;
  // A model's graph is too deep to destroy by recursion.
  std::vector<Node*> doomed;
  bool destroying = false;
};
thread_local Graph graph;

Ref<Node> new_node(std::uint64_t sequence) {
  Node* node = graph.pool.take();
  node->simulation = &state();
  node->sequence = sequence;
  node->derivative = nullptr;
  node->site = state().site;
  node->waiting_for = 0;
  node->input_count = node->output_count = node->saved_count = 0;
  node->saves_in_frame = node->saves_on_host = false;
  node->repeats = state().repeats;
  return Ref<Node>(node);
}

bool builds_graph() {
  const Frame* frame = state().frame;
  return frame == nullptr || !frame->is_recomputing() || frame->keeps_graph;
}

// Makes `result` the node's next output.
void connect(const Ref<Node>& node, const Ref<TensorData>& result) {
  node->outputs.make_room(node->output_count + 1);
  Node::Output& output = node->outputs[node->output_count];
  output.shape = result->layout.shape;
  output.dtype = result->dtype;
  hold_node(node.get());
  Node* former = std::exchange(result->producer, node.get());
  result->output = node->output_count++;
  if (former != nullptr) release_node(former);
}

void set_input(Node& node, int index, Node::Edge edge) {
  node.inputs.make_room(index + 1);
  node.input_grads.make_room(index + 1);
  node.inputs[index] = std::move(edge);
  node.input_count = index + 1;
}

// as_strided_backward, for a view whose base has strides `node.sizes`.
void as_strided_derivative(Node& node) {
  const Layout base = {node.input(0).shape, node.sizes};
  const Tensor& grad = node.grad();
  const Tensor storage = compute("zero-padded grad", {span_of(base)}, node.input(0).dtype, {&grad});
  node.input_grads[0] = view_of(storage, base);
}

// A view whose base has been written to since it was made derives straight from that base.
void follow_base(const Tensor& view) {
  const Ref<TensorData>& base = view->base;
  view->version = base->version;
  if (base->producer == nullptr) return;
  const Ref<Node> node = new_node(++graph.sequence);
  set_input(*node.get(), 0, {Ref<Node>(base->producer), base->output});
  node->derivative = as_strided_derivative;
  node->sizes = base->layout.strides;
  view->requires_grad = true;
  connect(node, view);
}

Node::Edge edge_to(const Tensor& tensor) {
  if (tensor->base && (tensor->version != tensor->base->version || tensor->producer == nullptr))
    follow_base(tensor);
  if (tensor->producer == nullptr) return {};
  return {Ref<Node>(tensor->producer), tensor->output};
}

void release_saved(Node& node) {
  for (int i = 0; i < node.saved_count; ++i) node.saved[i].reset();
  node.retained.reset();
}

bool is_only_handle(const Tensor& tensor) { return tensor->references == 1; }

// A view keeps its base alive, which counts as a second owner of the storage.
bool can_be_overwritten(const Tensor& tensor) {
  return is_only_handle(tensor) && !tensor->is_view && !state().is_shared(tensor->storage) &&
         is_dense(tensor.layout());
}

void accumulate(Tensor& sum, Tensor grad) {
  if (!grad) return;
  if (!sum) {
    sum = std::move(grad);
  } else if (can_be_overwritten(sum)) {
    in_place("add", sum, grad);
  } else {
    sum = pointwise("add", sum, grad);
  }
}

void accumulate_into_leaf(Node& leaf) {
  const Tensor grad = std::move(leaf.grad());
  if (!grad) return;
  const bool of_parameter = leaf.site.category == Category::Weights;
  if (of_parameter) relabel(grad, Category::Gradients);
  if (leaf.leaf_grad) return in_place("add", leaf.leaf_grad, grad);
  const bool stolen = is_only_handle(grad) && is_contiguous(grad.layout());
  leaf.leaf_grad = stolen ? detach(grad) : compute("grad", grad.shape(), grad.dtype(), {&grad});
  if (!of_parameter) return;
  relabel(leaf.leaf_grad, Category::Gradients);
  if (const auto& hook = state().on_first_gradient) hook(leaf, stolen);
}

bool has_gradient(Node& node) {
  for (int i = 0; i < node.output_count; ++i) {
    if (node.grad(i)) return true;
  }
  return false;
}

void apply_derivative(Node& node) {
  std::uint32_t slot = node.frame_slot;
  for (int i = 0; (node.saves_in_frame || node.saves_on_host) && i < node.saved_count; ++i) {
    if (node.saved_in[i] == Node::SavedIn::Frame) node.saved[i] = node.frame->unpack(slot++);
    if (node.saved_in[i] == Node::SavedIn::Host) fetch_from_host(node.saved[i]);
  }
  if (has_gradient(node)) node.derivative(node);
  if (node.saves_in_frame || node.saves_on_host) release_saved(node);
}

void release_after_running(Node& node) {
  for (int i = 0; i < node.output_count; ++i) node.grad(i).reset();
  release_saved(node);
  if (node.saves_in_frame) node.frame.reset();
  if (node.wrapped) release_after_running(*node.wrapped.get());
}

// CopySlices::apply, for a base with strides `node.sizes`.
void copy_slices_derivative(Node& node) {
  Node& inner = *node.wrapped.get();
  const Tensor& grad = node.grad();
  const Tensor whole = empty("grad", Layout{grad.shape(), node.sizes}, grad.dtype());
  launch("copy", {&grad}, {&whole});
  inner.grad() = compute("grad", inner.outputs[0].shape, inner.outputs[0].dtype, {&whole});
  apply_derivative(inner);
  inner.grad().reset();
  if (const Tensor part = std::move(inner.input_grads[0])) in_place("copy", whole, part);
  if (node.needs(0)) node.input_grads[0] = whole;
  for (int i = 1; i < node.input_count; ++i) node.input_grads[i] = std::move(inner.input_grads[i]);
}

void differentiate(Node& node) {
  apply_derivative(node);
  for (int i = 0; i < node.input_count; ++i) {
    Tensor& grad = node.input_grads[i];
    if (!grad || !node.needs(i)) continue;
    const Node::Output& input = node.input(i);
    if (grad.shape() != input.shape) grad = sum_to(grad, input.shape);
    if (grad.dtype() != input.dtype) grad = pointwise("cast", grad, input.dtype);
  }
  if (SavedTensorHooks* hooks = state().saved_tensor_hooks) hooks->after_node();
  release_after_running(node);
}

void run(Node& node) {
  if (node.hook) node.hook(node);
  if (node.derivative != nullptr) return differentiate(node);
  accumulate_into_leaf(node);
  const auto& hook = state().on_gradient;
  if (hook && node.site.category == Category::Weights) hook(node);
}

void count_consumers(std::vector<Node*> unvisited) {
  while (!unvisited.empty()) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    for (int i = 0; i < node->input_count; ++i) {
      Node* input = node->inputs[i].node.get();
      if (input != nullptr && input->waiting_for++ == 0) unvisited.push_back(input);
    }
  }
}

// A derivative may fill one of the usual places without asking whether that input needs it.
int places_for_gradients(const Node& node) {
  return std::max(node.input_count, Node::kUsualInputs);
}

void release_all(Node& node) {
  if (node.saves_in_frame && node.frame) {
    std::uint32_t slot = node.frame_slot;
    for (int i = 0; i < node.saved_count; ++i) {
      if (node.saved_in[i] == Node::SavedIn::Frame) node.frame->drop(slot++);
    }
  }
  release_saved(node);
  for (int i = 0; i < node.output_count; ++i) node.grad(i).reset();
  for (int i = 0; i < places_for_gradients(node); ++i) node.input_grads[i].reset();
  for (int i = 0; i < node.input_count; ++i) node.inputs[i].node.reset();
  node.wrapped.reset();
  node.hook = nullptr;
  node.kept.reset();
  node.leaf_grad.reset();
  node.frame.reset();
}

}  // namespace

void hold_node(Node* node) { ++node->references; }

void release_node(Node* node) {
  if (--node->references == 0) Node::destroy(node);
}

void Node::destroy(Node* node) {
  Graph& own = graph;
  own.doomed.push_back(node);
  if (own.destroying) return;
  const Scoped destroying(own.destroying, true);
  while (!own.doomed.empty()) {
    Node* next = own.doomed.back();
    own.doomed.pop_back();
    release_all(*next);
    own.pool.give_back(next);
  }
}

void release_cycles() {
  std::vector<Ref<Node>> left;
  for (Node* node : graph.pool.taken()) {
    if (node->simulation == &state()) left.emplace_back(node);
  }
  for (const Ref<Node>& node : left) release_all(*node.get());
}

Op::Op(std::span<const Tensor> inputs) {
  if (!state().grad_enabled || std::ranges::none_of(inputs, &Tensor::requires_grad)) return;
  start({});
  for (int i = 0; node_ && i < std::ssize(inputs); ++i) {
    if (inputs[i].requires_grad()) set_input(*node_.get(), i, edge_to(inputs[i]));
  }
}

void Op::start(Operands inputs) {
  active_ = true;
  if (!builds_graph()) return;
  node_ = new_node(++graph.sequence);
  for (int i = 0; const Tensor* input : inputs) {
    if (input->requires_grad()) set_input(*node_.get(), i, edge_to(*input));
    ++i;
  }
}

void Op::save_active(const Tensor& tensor) {
  Frame* frame = state().frame;
  if (node_) {
    const int place = node_->saved_count++;
    node_->saved.make_room(place + 1);
    node_->saved_in.make_room(place + 1);
    node_->saved_in[place] = Node::SavedIn::Node;
    if (frame == nullptr) {
      node_->saved[place] = tensor;
      if (send_to_host(node_->saved[place])) {
        node_->saved_in[place] = Node::SavedIn::Host;
        node_->saves_on_host = true;
      }
    } else if (frame->is_recomputing()) {
      node_->saved[place] = tensor;
    } else if (tensor) {
      if (!std::exchange(node_->saves_in_frame, true)) {
        node_->frame = frame->shared_from_this();
        node_->frame_slot = frame->next_slot();
      }
      node_->saved_in[place] = Node::SavedIn::Frame;
    }
  }
  if (frame != nullptr && tensor) frame->pack(tensor);
}

void Op::keep(const Tensor& tensor) {
  if (node_) {
    node_->kept = detach(tensor);
  } else if (active_) {
    state().frame->keep(tensor);
  }
}

void Op::add_output(const Tensor& result) {
  result->requires_grad = true;
  if (!node_) return;
  if (state().retains_results) node_->retained = detach(result);
  connect(node_, result);
}

void Op::rebase_history(const Tensor& target) {
  const Ref<TensorData>& whole = target.whole();
  if (whole->is_leaf || target->is_leaf)
    throw Error("a leaf that requires a gradient is changed in place");
  whole->requires_grad = true;
  if (!node_) return;
  ++whole->version;
  if (!target->base) return connect(node_, target);

  node_->output_count = 1;
  node_->outputs[0].shape = target.shape();
  node_->outputs[0].dtype = target.dtype();
  const Ref<Node> outer = new_node(++graph.sequence);
  outer->derivative = copy_slices_derivative;
  outer->sizes = whole->layout.strides;
  outer->wrapped = node_;
  if (whole->producer != nullptr)
    set_input(*outer.get(), 0, {Ref<Node>(whole->producer), whole->output});
  for (int i = 1; i < node_->input_count; ++i) set_input(*outer.get(), i, node_->inputs[i]);
  connect(outer, whole);
  follow_base(target);
}

void require_grad(const Tensor& tensor) {
  if (tensor.requires_grad()) return;
  // A leaf takes its gradient as soon as it is complete, ahead of every other node.
  const Ref<Node> leaf = new_node(std::numeric_limits<std::uint64_t>::max());
  leaf->kept = detach(tensor);
  connect(leaf, tensor);
  tensor->requires_grad = tensor->is_leaf = true;
}

void mark(std::span<Tensor> tensors, Callback callback) {
  Op op(tensors);
  if (!op.is_active()) return;
  op.hook(std::move(callback));
  op.derive([](Node& node) {
    for (int i = 0, output = 0; i < node.input_count; ++i) {
      if (node.needs(i)) node.input_grads[i] = node.grad(output++);
    }
  });
  for (Tensor& tensor : tensors) {
    if (!tensor.requires_grad()) continue;
    tensor = detach(tensor);
    op.output(tensor);
  }
}

void backward(std::span<const Tensor> roots, std::span<const Tensor> grads) {
  Simulation& simulation = state();
  const auto recording = no_grad();
  const Scoped thread(simulation.in_backward_thread, true);
  const Scoped phase(simulation.phase, Phase::Backward);
  const Scoped site(simulation.site, simulation.site);
  const Scoped repeats(simulation.repeats, simulation.repeats);
  const InBackward in_backward;
  const auto runs_later = [](const Node* a, const Node* b) { return a->sequence < b->sequence; };

  // A root waits for its caller too, so that one which another root consumes is visited once.
  std::vector<Node*> ready;
  for (std::size_t i = 0; i < roots.size(); ++i) {
    if (!roots[i].requires_grad() || !grads[i]) continue;
    const Node::Edge edge = edge_to(roots[i]);
    if (!edge.node) continue;
    accumulate(edge.node->grad(edge.output), grads[i]);
    if (std::exchange(edge.node->waiting_for, 1) == 0) ready.push_back(edge.node.get());
  }
  count_consumers(ready);
  std::erase_if(ready, [](Node* root) { return --root->waiting_for != 0; });
  std::ranges::make_heap(ready, runs_later);
  while (!ready.empty()) {
    std::ranges::pop_heap(ready, runs_later);
    Node& node = *ready.back();
    ready.pop_back();
    const bool of_logits = node.site.category == Category::Logits;
    simulation.site = {node.site.module, of_logits ? Category::Logits : Category::Temporaries};
    simulation.repeats = node.repeats;
    run(node);

    for (int i = 0; i < places_for_gradients(node); ++i) {
      Tensor input_grad = std::move(node.input_grads[i]);
      if (!node.needs(i)) continue;
      Node* input = node.inputs[i].node.get();
      accumulate(input->grad(node.inputs[i].output), std::move(input_grad));
      if (--input->waiting_for != 0) continue;
      ready.push_back(input);
      std::ranges::push_heap(ready, runs_later);
    }
  }
}

}  // namespace dryfit::sim
