// LoRA_MLP, LoRA_QKV and LoRA_O, from Axolotl's kernels/lora.py. Each is one autograd function for
// some linear layers and their adapters, and reads their weights with no call of their modules.

#include "training/lora_kernels.h"

#include <algorithm>

#include "sim/autocast.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Call;
using models::Hook;
using models::Module;
using models::Parameter;

struct Projection {
  const Parameter* weight;
  std::vector<const Parameter*> factors;  // A and B
};
using Projections = std::vector<Projection>;

// Empty unless each has an adapter.
Projections adapted_children(const Module& parent, std::initializer_list<const char*> names) {
  Projections found;
  for (const char* name : names) {
    const Module* module = parent.child(name);
    if (module == nullptr || module->base == nullptr) return {};
    Projection& one = found.emplace_back(Projection{&module->weight(), {}});
    for (const Module* child : module->children) {
      for (const auto& parameter : child->layer->parameters) {
        if (parameter->is_adapter) one.factors.push_back(parameter.get());
      }
    }
    if (one.factors.size() != 2) return {};
  }
  return found;
}

// A function's inputs and its saved tensors both are the input, the same after dropout, the MLP's
// gate and up projections, and each projection's A and B. Its first argument has a bit for each
// projection that is quantised, and its second says whether there is dropout.
constexpr int kGate = 2;
constexpr int kUp = 3;
constexpr int kFirstFactor = 4;
int place_of_a(int projection) { return kFirstFactor + 2 * projection; }

// Absent where the weight is used as it is.
Tensor unpacked(bool quantised, const Shape& shape, DType dtype) {
  constexpr std::int64_t kValuesPerScale = 64;
  if (!quantised) return {};
  const auto label = labelled(Category::Temporaries);
  Tensor matrix = empty("dequantised weight", shape, dtype);
  const Tensor scales =
      empty("scales", Shape{ceil_div(shape.numel(), kValuesPerScale)}, DType::Float32);
  launch("dequantise", {&scales}, {&matrix});
  return matrix;
}

// matmul_lora, which adds the adapter's part in place.
Tensor matmul_lora(const Tensor& x, const Projection& projection) {
  const Parameter& weight = *projection.weight;
  const Tensor input = Autocast::lowered(x);
  Tensor matrix = unpacked(weight.kind == Parameter::Kind::Quantised, weight.shape, input.dtype());
  if (!matrix) matrix = Autocast::lowered(weight.read());
  Tensor result = gemm(x.shape().with(-1, weight.shape[0]), input, matrix, x.size(-1));
  matrix.reset();
  const Tensor a = to(projection.factors[0]->read(), x.dtype());
  const Tensor b = to(projection.factors[1]->read(), x.dtype());
  gemm(result, gemm(x.shape().with(-1, a.size(0)), x, a, x.size(-1)), b, a.size(0));
  return result;
}

class FusedCall {
 public:
  FusedCall(const Projections& projections, const Tensor& x, double chance)
      : projections_(projections), inputs_(inputs_of(projections, x, chance)), op_(inputs_) {}

  Tensor project(std::size_t place, const Tensor& x) const {
    const auto recording = no_grad();
    return matmul_lora(x, projections_[place]);
  }

  Tensors finish(Tensors results, Derivative derivative, const Tensor& gate = {},
                 const Tensor& up = {}) {
    Tensors saved = inputs_;
    for (Tensor& factor : std::span(saved).subspan(kFirstFactor)) {
      const auto recording = no_grad();
      factor = to(factor, inputs_[0].dtype());
    }
    if (!saved[1]) saved[1] = saved[0];
    saved[kGate] = gate;
    saved[kUp] = up;
    for (const Tensor& tensor : saved) op_.save(tensor);
    std::int64_t quantised = 0;
    for (std::size_t i = 0; i < projections_.size(); ++i) {
      if (projections_[i].weight->kind == Parameter::Kind::Quantised) quantised |= 1 << i;
    }
    op_.derive(derivative, {quantised, inputs_[1] ? 1 : 0});
    for (const Tensor& result : results) op_.output(result);
    return results;
  }

 private:
  // All the projections share the first one's dropout.
  static Tensors inputs_of(const Projections& projections, const Tensor& x, double chance) {
    Tensors inputs = {x, chance > 0 && state().training ? dropout(x, chance) : Tensor()};
    inputs.resize(kFirstFactor);
    for (const Projection& projection : projections) {
      for (const Parameter* factor : projection.factors) inputs.push_back(factor->read());
    }
    return inputs;
  }

  const Projections& projections_;
  Tensors inputs_;
  Op op_;
};

// Returns the gradient between the two factors.
Tensor factor_gradients(Node& node, int projection, const Tensor& grad) {
  const int place = place_of_a(projection);
  const std::int64_t tokens = grad.numel() / grad.size(-1);
  const Tensor& b = node.saved[place + 1];
  Tensor narrow = gemm(grad.shape().with(-1, b.size(1)), grad, b, b.size(0));
  for (const int i : {place, place + 1})
    node.input_grads[i] = gemm(node.saved[i].shape(), grad, narrow, tokens);
  return narrow;
}

// Adds the projection's part to `sum`, which it makes if that is absent.
void through_weight(Node& node, int projection, const Tensor& grad, Tensor& sum) {
  const Shape shape = {grad.size(-1), node.saved[place_of_a(projection)].size(1)};
  const Tensor matrix = unpacked((node.argument(0) & (1 << projection)) != 0, shape, grad.dtype());
  if (!sum) sum = empty("grad", grad.shape().with(-1, shape[1]), grad.dtype());
  gemm(sum, grad, matrix ? matrix : placeholder(shape, grad.dtype()), shape[0]);
}

void finish_input_gradients(Node& node, const Tensor& sum) {
  node.input_grads[0] = reshape(sum, sum.shape());
  if (node.argument(1) == 0) return;
  const Tensor dropped = empty_like("grad", node.saved[1]);
  node.input_grads[1] = reshape(dropped, dropped.shape());
}

// For projections of one input, each to an output of its own.
void projections_derivative(Node& node) {
  Tensors grads;
  Tensors narrow;
  for (int i = 0; i < node.output_count; ++i) {
    const Node::Output& output = node.outputs[i];
    grads.push_back(output.grad ? contiguous(output.grad)
                                : empty("grad", output.shape, output.dtype));
  }
  for (int i = 0; i < node.output_count; ++i) narrow.push_back(factor_gradients(node, i, grads[i]));
  Tensor sum;
  for (int i = 0; i < node.output_count; ++i) through_weight(node, i, grads[i], sum);
  finish_input_gradients(node, sum);
}

Tensors fused_projections(const Projections& projections, const Tensor& x, double chance) {
  FusedCall call(projections, x, chance);
  Tensors results;
  for (std::size_t i = 0; i < projections.size(); ++i) results.push_back(call.project(i, x));
  return call.finish(std::move(results), projections_derivative);
}

// The activation's kernel makes the hidden state again, and both gradients, all in place.
void fused_mlp_derivative(Node& node) {
  const Tensor& gate = node.saved[kGate];
  const Tensor& up = node.saved[kUp];
  Tensor hidden;
  through_weight(node, 2, node.grad(), hidden);
  launch("gated activation grad", {&hidden}, {&hidden, &gate, &up});
  const Tensors narrow = {factor_gradients(node, 2, node.grad()), factor_gradients(node, 1, up),
                          factor_gradients(node, 0, gate)};
  if (!node.needs(0)) return;
  Tensor sum;
  through_weight(node, 1, up, sum);
  through_weight(node, 0, gate, sum);
  finish_input_gradients(node, sum);
}

Tensors fused_mlp(const Projections& projections, const Tensor& x, double chance) {
  FusedCall call(projections, x, chance);
  const Tensor gate = call.project(0, x);
  const Tensor up = call.project(1, x);
  Tensor result = call.project(2, pointwise("gated activation", gate, up));
  return call.finish({std::move(result)}, fused_mlp_derivative, gate, up);
}

using FusedFunction = Tensors (*)(const Projections&, const Tensor&, double);

void replace_forward(Module& module, Hook::Level level, Projections projections,
                     FusedFunction function, const models::Model& model) {
  if (projections.empty()) return;
  module.add_hook({level, [fused = std::move(projections), function, &model](const Call& call) {
                     if (!model.parts.modules.adapters_on) return call.proceed();
                     const auto scope = inside(call.module.id);
                     return function(fused, call.inputs.at(0), model.parts.job.lora->dropout);
                   }});
}

// The attention's own code asks for one after another. The first call makes all three.
void fuse_qkv(const Module& attention, const models::Model& model) {
  const std::initializer_list<const char*> names = {"q_proj", "k_proj", "v_proj"};
  const Projections projections = adapted_children(attention, names);
  if (projections.empty()) return;
  const auto made = std::make_shared<Tensors>(names.size());
  std::size_t place = 0;
  for (const char* name : names) {
    const auto run = [=, &model](const Call& call) -> Tensors {
      if (!model.parts.modules.adapters_on) return call.proceed();
      const auto scope = inside(call.module.parent->id);
      if (!(*made)[place])
        *made = fused_projections(projections, call.inputs.at(0), model.parts.job.lora->dropout);
      return {std::exchange((*made)[place], {})};
    };
    attention.child(name)->add_hook({Hook::Level::Wrapper, run});
    ++place;
  }
}

// get_layers takes the language model's blocks, and not those of a tower.
bool is_text_block(const Module& module, const Module* embeddings) {
  return module.parent != nullptr && embeddings != nullptr &&
         module.parent == embeddings->parent->child("layers");
}

}  // namespace

void apply_lora_kernels(models::Model& model) {
  if (!model.parts.job.lora) return;
  const LoraKernels& on = model.parts.job.lora->kernels;
  models::Modules& modules = model.parts.modules;
  for (const Module& block : modules) {
    if (!is_text_block(block, modules.input_embeddings)) continue;
    if (Module* mlp = block.child("mlp"); mlp != nullptr && on.mlp) {
      replace_forward(*mlp, Hook::Level::Forward,
                      adapted_children(*mlp, {"gate_proj", "up_proj", "down_proj"}), fused_mlp,
                      model);
    }
    const Module* attention = block.child("self_attn");
    if (attention == nullptr || attention->child("k_proj") == nullptr) continue;
    if (on.qkv) fuse_qkv(*attention, model);
    if (Module* output = attention->child("o_proj"); output != nullptr && on.o) {
      replace_forward(*output, Hook::Level::Wrapper, adapted_children(*attention, {"o_proj"}),
                      fused_projections, model);
    }
  }
}

}  // namespace dryfit::training
