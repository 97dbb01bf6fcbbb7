#include "training/keras.h"

#include <algorithm>

#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;
using models::Parameter;

// Inputs are quantised at each call and results scaled back, so activations do not shrink.
Tensor int8_product(const models::StockLayer& layer, const Tensor& x) {
  const Tensor weight = layer.tensor(0);
  Op op(x);
  op.save(weight);
  return op.done(gemm(x.shape().with(-1, weight.size(0)), x, weight, x.size(-1)), [](Node& node) {
    node.input_grads[0] =
        gemm(node.input(0).shape, node.grad(), node.saved[0], node.grad().size(-1));
  });
}

class Int8Table final : public models::Layer {
 public:
  explicit Int8Table(DType dtype) : dtype_(dtype) {}
  Tensor forward(const Tensor& ids) const override {
    return to(embedding(ids, parameters[0]->tensor), dtype_);
  }

 private:
  DType dtype_;
};

// The first factor has the shape of the kernel but for its last axis, so there is one for each
// head.
class KerasLora final : public models::Layer {
 public:
  KerasLora(Module& module, const Job& job, std::int64_t rank) {
    const Shape shape = module.weight().shape;
    const std::int64_t head_dim =
        shape[0] % job.model.head_dim == 0 && module.name().find("attn") != std::string::npos
            ? job.model.head_dim
            : shape[0];
    base_ = std::move(module.layer);
    parameters = base_->parameters;
    for (const Shape& size : {Shape{shape[0] / head_dim * rank, shape[1]}, Shape{head_dim, rank}}) {
      parameters.push_back(std::make_shared<Parameter>(Parameter{"lora_kernel", module.id, size}));
    }
  }

  Tensor forward(const Tensor& x) const override {
    const Tensor result = base_->forward(x);
    const Tensor down = to(parameters.end()[-2]->tensor, x.dtype());
    const Tensor up = to(parameters.back()->tensor, x.dtype());
    Tensor update = linear(x, down);
    update = linear(reshape(update, {update.numel() / up.size(1), up.size(1)}), up);
    return result + reshape(update, result.shape());
  }

 private:
  std::unique_ptr<Layer> base_;
};

void quantise(Module& module, DType dtype) {
  const bool table = module.role == Module::Role::Embedding;
  if (!table && module.role != Module::Role::Linear && module.role != Module::Role::Head) return;
  module.weight().dtype = DType::Int8;
  module.weight().trainable = false;
  if (!table) {
    module.stock->function = int8_product;
    return;
  }
  auto layer = std::make_unique<Int8Table>(dtype);
  layer->parameters = module.layer->parameters;
  module.stock = nullptr;
  module.layer = std::move(layer);
}

}  // namespace

void apply_keras_methods(models::Model& model) {
  const Job& job = model.parts.job;
  if (!job.lora) return;
  for (Parameter* parameter : model.parts.modules.parameters()) parameter->trainable = false;
  const std::vector<std::string>& targets = job.lora->targets;
  for (Module& module : model.parts.modules) {
    if (job.quantisation == Quantisation::KerasInt8)
      quantise(module, job.autocast.value_or(job.dtype));
    const auto is_named = [&](const std::string& target) {
      return module.name().ends_with('.' + target);
    };
    if (module.role == Module::Role::Linear &&
        (targets.empty() || std::ranges::any_of(targets, is_named))) {
      module.layer = std::make_unique<KerasLora>(module, job, job.lora->rank);
    }
  }
}

}  // namespace dryfit::training
