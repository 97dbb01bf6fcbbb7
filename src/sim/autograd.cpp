#include "sim/autograd.h"

#include <algorithm>
#include <limits>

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
  node->sequence = sequence;
  node->derivative = nullptr;
  node->site = state().site;
  node->waiting_for = 0;
  node->output_count = node->saved_count = node->saved_in_frame = node->saved_on_host = 0;
  node->repeats = state().repeats;
  return Ref<Node>(node);
}

void connect(const Ref<Node>& node, const Tensor& result) {
  Node::Output& output = node->outputs[node->output_count];
  output.shape = result.shape();
  output.dtype = result.dtype();
  hold_node(node.get());
  result->producer = node.get();
  result->output = node->output_count++;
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

void differentiate(Node& node) {
  for (std::uint32_t i = 0, slot = node.frame_slot; node.saved_in_frame >> i != 0; ++i) {
    if ((node.saved_in_frame >> i & 1) != 0) node.saved[i] = node.frame->unpack(slot++);
  }
  for (int i = 0; node.saved_on_host >> i != 0; ++i) {
    if ((node.saved_on_host >> i & 1) != 0) fetch_from_host(node.saved[i]);
  }
  node.derivative(node);
  if ((node.saved_in_frame | node.saved_on_host) != 0) release_saved(node);

  for (int i = 0; i < kMaxInputs; ++i) {
    Tensor& grad = node.input_grads[i];
    if (!grad || !node.needs(i)) continue;
    const Node::Output& input = node.input(i);
    if (grad.shape() != input.shape) grad = sum_to(grad, input.shape);
    if (grad.dtype() != input.dtype) grad = pointwise("cast", grad, input.dtype);
  }
  for (int i = 0; i < node.output_count; ++i) node.grad(i).reset();
  release_saved(node);
  if (node.saved_in_frame != 0) node.frame.reset();
}

void run(Node& node) {
  if (node.derivative != nullptr) return differentiate(node);
  accumulate_into_leaf(node);
  const auto& hook = state().on_gradient;
  if (hook && node.site.category == Category::Weights) hook(node);
}

void count_consumers(Node* root) {
  std::vector<Node*> unvisited = {root};
  while (!unvisited.empty()) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    for (const Ref<Node>& input : node->inputs) {
      if (input && input->waiting_for++ == 0) unvisited.push_back(input.get());
    }
  }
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
    release_saved(*next);
    for (int i = 0; i < next->output_count; ++i) next->grad(i).reset();
    for (Tensor& grad : next->input_grads) grad.reset();
    for (Ref<Node>& input : next->inputs) input.reset();
    next->kept.reset();
    next->leaf_grad.reset();
    next->frame.reset();
    own.pool.give_back(next);
  }
}

void Op::start(const std::array<const Tensor*, kMaxInputs>& inputs) {
  active_ = true;
  if (state().frame != nullptr && state().frame->is_recomputing()) return;
  node_ = new_node(++graph.sequence);
  for (int i = 0; i < kMaxInputs; ++i) {
    const Tensor& input = *inputs[i];
    if (!input.requires_grad()) continue;
    node_->inputs[i] = Ref<Node>(input->producer);
    node_->input_output[i] = input->output;
  }
}

void Op::save_active(const Tensor& tensor) {
  Frame* frame = state().frame;
  if (node_) {
    const int place = node_->saved_count++;
    if (frame == nullptr) {
      node_->saved[place] = tensor;
      if (send_to_host(node_->saved[place])) node_->saved_on_host |= 1 << place;
    } else if (tensor) {
      if (node_->saved_in_frame == 0) {
        node_->frame = frame->shared_from_this();
        node_->frame_slot = frame->next_slot();
      }
      node_->saved_in_frame |= 1 << place;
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

void require_grad(const Tensor& tensor) {
  if (tensor.requires_grad()) return;
  // A leaf takes its gradient as soon as it is complete, ahead of every other node.
  const Ref<Node> leaf = new_node(std::numeric_limits<std::uint64_t>::max());
  leaf->kept = detach(tensor);
  connect(leaf, tensor);
  tensor->requires_grad = tensor->is_leaf = true;
}

Tensor marked(const Tensor& tensor, std::int64_t mark) {
  Op op(tensor);
  if (!op.is_active()) return tensor;
  const Derivative notify = [](Node& node) {
    state().on_mark(node);
    node.input_grads[0] = node.grad();
  };
  return op.done(detach(tensor), notify, mark);
}

void backward(const Tensor& root, const Tensor& grad) {
  Simulation& simulation = state();
  const auto recording = no_grad();
  const Scoped thread(simulation.in_backward_thread, true);
  const Scoped phase(simulation.phase, Phase::Backward);
  const Scoped site(simulation.site, simulation.site);
  const Scoped repeats(simulation.repeats, simulation.repeats);
  const auto runs_later = [](const Node* a, const Node* b) { return a->sequence < b->sequence; };

  count_consumers(root->producer);
  root->producer->grad(root->output) = grad;
  std::vector<Node*> ready = {root->producer};
  while (!ready.empty()) {
    std::ranges::pop_heap(ready, runs_later);
    Node& node = *ready.back();
    ready.pop_back();
    const bool of_logits = node.site.category == Category::Logits;
    simulation.site = {node.site.module, of_logits ? Category::Logits : Category::Temporaries};
    simulation.repeats = node.repeats;
    run(node);

    for (int i = 0; i < kMaxInputs; ++i) {
      Tensor input_grad = std::move(node.input_grads[i]);
      Node* input = node.inputs[i].get();
      if (input == nullptr) continue;
      accumulate(input->grad(node.input_output[i]), std::move(input_grad));
      if (--input->waiting_for != 0) continue;
      ready.push_back(input);
      std::ranges::push_heap(ready, runs_later);
    }
  }
}

}  // namespace dryfit::sim
