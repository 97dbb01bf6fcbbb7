// bitsandbytes' Linear4bit and Linear8bitLt, from its nn/modules.py, autograd/_functions.py and
// backends/cuda/ops.py.

#include "training/quantisation.h"

#include <algorithm>
#include <cctype>

#include "job/releases.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;
using models::Parameter;

constexpr std::int64_t kWeightsPerScale = 64;
constexpr std::int64_t kScalesPerNestedScale = 256;

class QuantisedLinear : public models::Layer {
 public:
  // Replaces the weight, which is on the device as it was stored.
  virtual void quantise() = 0;

 protected:
  Parameter& weight() const { return *parameters.front(); }
  Tensor bias() const { return parameters.size() > 1 ? parameters[1]->tensor : Tensor(); }

  std::vector<Tensor> scales_;
};

class Linear4bit final : public QuantisedLinear {
 public:
  explicit Linear4bit(const Job& job)
      : dtype_(job.dtype),
        nested_(job.quantisation == Quantisation::NestedFourBit),
        stored_transposed_(job.model.family == Family::Gpt2) {}

  void quantise() override {
    const std::int64_t count = weight().shape.numel();
    const Tensor rows = stored_transposed_ ? pointwise("contiguous", weight().tensor) : Tensor();
    const Tensor scales = empty("scales", Shape{ceil_div(count, kWeightsPerScale)}, DType::Float32);
    const Tensor packed = empty("4-bit weight", Shape{ceil_div(count, 2)}, DType::UInt8);
    scales_.push_back(empty("code book", Shape{16}, DType::Float32));
    if (nested_) {
      scales_.push_back(empty("scale offset", Shape{}, DType::Float32));
      const Tensor centred = pointwise("sub", scales);
      scales_.push_back(
          empty("scales", Shape{ceil_div(scales.numel(), kScalesPerNestedScale)}, DType::Float32));
      scales_.push_back(empty_like("scales", scales, DType::UInt8));
      scales_.push_back(empty("code book", Shape{256}, DType::Float32));
    } else {
      scales_.push_back(scales);
    }
    weight().tensor = packed;
  }

  Tensor forward(const Tensor& x) const override {
    const Tensor input = to(x, dtype_);
    const Tensor offset = bias() ? to(bias(), dtype_) : Tensor();
    Op op(input, offset);
    Tensor result;
    {
      const auto recording = no_grad();
      const auto label = labelled(Category::Temporaries);
      const Tensor stored_scales = unpacked_scales(weight().shape, nested_);
      const Tensor scales = nested_ ? pointwise("add", stored_scales) : Tensor();
      result = linear(
          input, compute("dequantised weight", weight().shape, dtype_, {&weight().tensor}), offset);
    }
    relabel(result, state().site.category);
    return to(op.done(std::move(result), derivative, static_cast<int>(dtype_), nested_), x.dtype());
  }

 private:
  static Tensor unpacked_scales(const Shape& shape, bool nested) {
    return nested
               ? empty("scales", Shape{ceil_div(shape.numel(), kWeightsPerScale)}, DType::Float32)
               : Tensor();
  }

  static void derivative(Node& node) {
    const Tensor& grad = node.grad();
    if (node.needs(1)) node.input_grads[1] = grad;
    if (!node.needs(0)) return;
    const Shape shape = {grad.size(-1), node.input(0).shape[-1]};
    Tensor matrix = unpacked_scales(shape, node.argument(1) != 0);
    matrix = compute("dequantised weight", shape, static_cast<DType>(node.argument(0)), {&matrix});
    matrix = to(matrix, grad.dtype());
    node.input_grads[0] = gemm(node.input(0).shape, contiguous(grad), matrix, shape[0]);
    node.grad().reset();
  }

  DType dtype_;
  bool nested_;
  bool stored_transposed_;
};

class Linear8bit final : public QuantisedLinear {
 public:
  void quantise() override {
    const Tensor half = empty_like("cast", weight().tensor, DType::Float16);
    scales_.push_back(empty("scales", Shape{half.size(0)}, DType::Float32));
    weight().tensor = empty_like("8-bit weight", half, DType::Int8);
  }

  // With no outlier columns. Real ones add a few columns, and for a moment a second result.
  Tensor forward(const Tensor& x) const override {
    Op op(x, bias());
    Tensor result;
    {
      const auto recording = no_grad();
      const auto label = labelled(Category::Temporaries);
      Tensor half = to(x, DType::Float16);
      const Tensor row_scales = empty("scales", x.shape().with(-1, 1), DType::Float32);
      const Tensor rows = pointwise("8-bit input", half, DType::Int8);
      pointwise("outliers", pointwise("abs", half), DType::Bool);
      half.reset();
      const Tensor product =
          empty("int32 product", x.shape().with(-1, weight().shape[0]), DType::Int32);
      launch("matmul", {&rows, &weight().tensor}, {&product},
             2.0 * static_cast<double>(product.numel()) * static_cast<double>(x.size(-1)));
      result = to(pointwise("linear", product, DType::Float16), x.dtype());
    }
    relabel(result, state().site.category);
    op.keep(x);
    return op.done(std::move(result), derivative);
  }

 private:
  static void derivative(Node& node) {
    if (node.needs(1)) node.input_grads[1] = node.grad();
    if (!node.needs(0)) return;
    const Tensor grad = contiguous(node.grad());
    const Shape& shape = node.input(0).shape;
    const Tensor matrix =
        empty("dequantised weight", Shape{grad.size(-1), shape[-1]}, grad.dtype());
    node.input_grads[0] = gemm(shape, grad, matrix, grad.size(-1));
    node.input_grads[0]->is_view = true;
  }
};

// Transformers loads a checkpoint in the order of its names, with numbers compared as numbers.
std::string loading_key(const Parameter& parameter) {
  constexpr std::size_t kDigits = 9;
  const std::string& module = state().trace.modules[parameter.module];
  std::string key = parameter.kind == Parameter::Kind::Buffer ? "~" : "";
  for (std::size_t at = 0, end = 0; at < module.size(); at = end + 1) {
    end = std::min(module.find('.', at), module.size());
    if (std::isdigit(module[at]) != 0) key.append(kDigits - (end - at), '0');
    key.append(module, at, end - at).push_back(' ');
  }
  return key + parameter.name;
}

// One block as large as the loaded model is allocated and freed, so that the weights share it.
// Transformers 4 guesses that size: half of what all but the head would take unquantised.
void warm_allocator(const Job& job, const std::vector<Parameter*>& parameters, ModuleId head) {
  const bool exact = job.transformers >= transformers_since::kVersion5;
  constexpr auto kLeftFree = static_cast<Bytes>(1.2 * kGiB);
  const Bytes most = std::max<Bytes>(job.device.capacity - kLeftFree, 0);
  Bytes bytes = 0;
  for (const Parameter* parameter : parameters) {
    const std::int64_t count = parameter->shape.numel();
    if (!exact) {
      if (parameter->module != head) bytes += count * size_of(parameter->dtype);
    } else if (parameter->kind == Parameter::Kind::Quantised) {
      bytes += job.quantisation == Quantisation::Int8 ? count : count / 2;
    } else if (parameter->kind != Parameter::Kind::Buffer) {
      bytes += count * size_of(parameter->dtype);
    }
    bytes = std::min(bytes, most);
  }
  scratch("allocator warm-up", bytes / (exact ? 2 : 4) * 2);
}

}  // namespace

void load_quantised(models::Model& model) {
  const Job& job = model.parts.job;
  std::vector<QuantisedLinear*> layers(state().trace.modules.size());
  ModuleId head = 0;
  for (Module& module : model.parts.modules) {
    if (module.role == Module::Role::Head) head = module.id;
    if (module.role != Module::Role::Linear || module.keeps_precision) continue;
    std::unique_ptr<QuantisedLinear> layer;
    if (job.quantisation == Quantisation::Int8) {
      layer = std::make_unique<Linear8bit>();
    } else {
      layer = std::make_unique<Linear4bit>(job);
    }
    layer->parameters = module.layer->parameters;
    layer->parameters.front()->kind = Parameter::Kind::Quantised;
    layers[module.id] = layer.get();
    module.stock = nullptr;
    module.layer = std::move(layer);
  }

  const std::vector<Parameter*> parameters = model.parts.modules.parameters();
  const Fsdp* fsdp = job.parallel.as<Fsdp>();
  const bool returns_to_host = fsdp != nullptr && fsdp->loads_on_one_rank;
  if (job.transformers >= transformers_since::kWarmsAllocator && !returns_to_host)
    warm_allocator(job, parameters, head);
  std::vector<std::pair<std::string, Parameter*>> queue;
  queue.reserve(parameters.size());
  for (Parameter* parameter : parameters) queue.emplace_back(loading_key(*parameter), parameter);
  std::ranges::sort(queue);
  for (const auto& [key, parameter] : queue) {
    if (returns_to_host && parameter->kind != Parameter::Kind::Quantised) continue;
    parameter->move_to_device();
    const auto scope = inside(parameter->module);
    if (parameter->kind == Parameter::Kind::Quantised) layers[parameter->module]->quantise();
    if (returns_to_host)
      parameter->tensor = placeholder(parameter->tensor.shape(), parameter->tensor.dtype());
  }
}

void upcast_unquantised(models::Model& model) {
  for (Parameter* parameter : model.parts.modules.parameters()) {
    if (parameter->kind == Parameter::Kind::Quantised || parameter->kind == Parameter::Kind::Buffer)
      continue;
    parameter->cast(DType::Float32);
  }
  state().empty_cache();
  if (model.parts.job.upcast == Upcast::All) return;
  for (const Module& module : model.parts.modules) {
    if (module.role != Module::Role::Embedding && module.role != Module::Role::Head) continue;
    module.weight().cast(model.parts.job.dtype);
  }
}

}  // namespace dryfit::training
