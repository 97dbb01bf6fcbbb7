#include "training/dora.h"

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/elementwise.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Parameter;

// dequantize_module_weight, with the outputs first, which is `shape`.
Tensor dense_weight(const Job& job, const models::Module& module, const Shape& shape) {
  const Parameter& weight = module.weight();
  if (weight.kind != Parameter::Kind::Quantised) {
    const bool inputs_first =
        module.is_transposed || module.role == models::Module::Role::Embedding;
    return inputs_first ? transpose(weight.read(), 0, 1) : weight.read();
  }
  if (job.quantisation == Quantisation::Int8)
    return pointwise("dequantised weight", compute("mul", shape, DType::Float32, {&weight.tensor}));
  const DType dtype = job.model.quantised ? job.model.stored_dtype.value_or(job.dtype) : job.dtype;
  return compute("dequantised weight", shape, dtype, {&weight.tensor});
}

struct FactorProduct {
  Tensor weight;
  Tensor identity;  // where no node holds it
};

// get_lora_weight sends an identity matrix through both factors. Its graph is never run, but holds
// that matrix until the layer returns. Under a checkpoint only the second run's does, and none of
// it is kept for backward.
FactorProduct product_of_factors(const DoraLayer& layer) {
  const Frame* frame = state().frame;
  if (frame != nullptr) {  // so that the copies which autocast caches have their history
    Autocast::lowered(layer.down.read(0));
    Autocast::lowered(layer.up.read(0));
  }
  const Scoped recording(state().grad_enabled, state().grad_enabled && frame == nullptr);
  const Tensor factor = layer.down.read(0);
  const Tensor identity = filled("eye", {factor.size(1), factor.size(1)}, factor.dtype());
  const bool holds = frame != nullptr && frame->is_recomputing();
  const Tensor held = holds ? Autocast::lowered(identity) : Tensor();
  const Tensor narrow = layer.down(holds ? held : identity);
  return {transpose(layer.up(narrow), 0, 1), held};
}

// The magnitudes over the norms that get_weight_norm gives.
Tensor row_factors(const DoraLayer& layer, const Tensor& weight, const Tensor& product) {
  Tensor norms;
  {
    const auto recording = no_grad();
    const Tensor sum = weight + scale(product);
    norms = sum_to(sum, {sum.size(0), 1});
  }
  return divide(layer.magnitude.read(0), reshape(norms, {norms.numel()}));
}

}  // namespace

void measure_magnitudes(const Job& job, const models::Module& module, const Tensor& down,
                        const Tensor& up) {
  const auto recording = no_grad();
  const Scoped site(state().site, {module.id, Category::Temporaries});
  const Parameter& stored = module.weight();
  const bool is_copied = stored.kind == Parameter::Kind::Quantised && is_four_bit(job.quantisation);
  const Tensor copy = is_copied ? pointwise("clone", stored.tensor) : Tensor();  // without scales
  const Shape shape = {up.size(0), down.size(1)};
  const Tensor weight = dense_weight(job, module, shape);
  const Tensor product = gemm(shape, up, down, down.size(0));
  const Tensor sum = weight + scale(product);
}

Tensor DoraLayer::adapted(const Tensor& x, const Tensor& result) const {
  // After a dropout the base layer's result is of no use, and it is computed again.
  const bool drops =
      job.lora && job.lora->dora && job.lora->dora->has_dropout_layer && state().training;
  const Tensor input = drops ? dropout(x) : x;
  Tensor change;
  {
    auto [product, identity] = product_of_factors(*this);
    product = to(product, input.dtype());
    Tensor weight = dense_weight(job, module, product.shape());
    weight = to(weight, input.dtype());
    const Tensor factors = row_factors(*this, weight, product);
    const Tensor update = up(down(input));
    const Tensor bias = module.read(1);
    const Tensor base = drops ? linear(input, weight) : bias ? subtract(result, bias) : result;
    const Tensor of_base = add_scalar(factors) * base;
    Tensor of_update = factors * update;
    of_update = scale(of_update);
    change = of_base + of_update;
  }
  return result + change;
}

Tensor DoraLayer::embedded(const Tensor& ids, const Tensor& result) const {
  const Tensor table = transpose(down.read(0), 0, 1);
  Tensor factors;
  Tensor change;
  {
    const Tensor product = transpose(up(table), 0, 1);
    factors = row_factors(*this, dense_weight(job, module, product.shape()), product);
    change = up(embedding(ids, table));
    change = factors * change;
    change = scale(change);
  }
  if (module.read(1)) change = scale(change);  // the table's own scale
  const Tensor scaled = factors * result;
  return scaled + change;
}

}  // namespace dryfit::training
