#include "training/lora_layers.h"

#include "core/error.h"
#include "core/text.h"
#include "sim/ops.h"
#include "training/dora.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Call;
using models::Hook;
using models::Layer;
using models::Module;
using models::Parameter;

bool is_convolution(const Module& module) {
  return is_among(module.class_name, "Conv1d Conv2d Conv3d");
}

Module& add_lora_child(models::Modules& modules, Module& module, ModuleId label,
                       models::StockLayer::Function function = {}) {
  auto layer = std::make_unique<models::StockLayer>();
  layer->function = std::move(function);
  return modules.add_inner(module, label, std::move(layer));
}

// lora_A and lora_B, with these shapes.
std::array<Module*, 2> add_factors(models::Modules& modules, Module& module, ModuleId label,
                                   const std::array<Shape, 2>& shapes, DType dtype) {
  constexpr std::array kNames = {"lora_A.default.weight", "lora_B.default.weight"};
  std::array<Module*, 2> factors{};
  for (const std::size_t i : {0, 1}) {
    factors[i] = &add_lora_child(modules, module, label, [](const Layer& layer, const Tensor& x) {
      return linear(x, layer.tensor(0));
    });
    Parameter& factor = models::Modules::add_tensor(*factors[i], kNames[i], shapes[i], dtype,
                                                    Parameter::Kind::Matrix);
    factor.module = module.id;
    factor.is_adapter = true;
  }
  return factors;
}

std::array<Shape, 2> factor_shapes(const Module& module, std::int64_t rank) {
  const Shape& shape = module.weight().shape;
  if (is_convolution(module)) {
    Shape up = {shape[0], rank};
    while (up.rank() < shape.rank()) up.push_back(1);
    return {shape.with(0, rank), up};
  }
  const bool inputs_first = module.role == Module::Role::Embedding || module.is_transposed;
  return {Shape{rank, shape[inputs_first ? 0 : 1]}, Shape{shape[inputs_first ? 1 : 0], rank}};
}

const Module& add_magnitude(models::Modules& modules, Module& module, ModuleId label,
                            std::int64_t outputs, DType dtype) {
  if (is_convolution(module)) {
    throw Error(
        "DoRA on {}, a convolution, is not modelled. Leave it out of --lora_target_modules.",
        module.name());
  }
  Module& child = add_lora_child(modules, module, label);
  // It is no Vector, because the Trainer decays it with the matrices.
  models::Modules::add_tensor(child, "lora_magnitude_vector.default.weight", {outputs}, dtype,
                              Parameter::Kind::Matrix)
      .module = module.id;
  return child;
}

class LoraLayer final : public Layer {
 public:
  LoraLayer(models::Modules& modules, Module& module, const Job& job, std::int64_t rank)
      : id_(state().add_module(module.name() + ".lora")),
        module_(module),
        is_on_(modules.adapters_on),
        is_own_unit_(job.parallel.as<Fsdp>() != nullptr && job.parallel.as<Fsdp>()->version == 1 &&
                     job.parallel.as<Fsdp>()->wrap_blocks),
        base_format_(module.weight().kind == Parameter::Kind::Quantised ? job.quantisation
                                                                        : Quantisation::None),
        base_(modules.wrap(module)),
        dropout_(add_lora_child(modules, module, id_,
                                [chance = job.lora->dropout](const Layer&, const Tensor& x) {
                                  return dropout(x, chance);
                                })),
        factors_(add_factors(modules, module, id_, factor_shapes(module, rank), job.lora->dtype)) {
    if (!job.lora->dora) return;
    const Module& magnitude = add_magnitude(modules, module, id_, up().weight().shape[0],
                                            job.lora->dora->magnitude_dtype);
    dora_.emplace(DoraLayer{job, module, dropout_, down(), up(), magnitude});
  }

  bool has_forward() const override { return base_.layer->has_forward(); }
  Tensor forward(const Tensor& x) const override { return adapted(x, base_(x)); }

  // Where the model's own code is the base layer's forward pass.
  Tensors around(const Call& call) const {
    Tensors results =
        base_.call(call.inputs, [&](const Tensors& inputs) { return call.proceed(inputs); });
    if (call.inputs.empty() || !call.inputs[0] || results.size() != 1 || !results[0]) {
      throw Error(
          "PEFT's LoRA fails on {}, which does not return one tensor. Name the layers in "
          "--lora_target_modules.",
          module_.name());
    }
    results[0] = adapted(call.inputs[0], std::move(results[0]));
    return results;
  }

  std::array<Parameter*, 2> adapters() const { return {&down().weight(), &up().weight()}; }

 private:
  const Module& down() const { return *factors_[0]; }
  const Module& up() const { return *factors_[1]; }

  Tensor adapted(const Tensor& x, Tensor result) const {
    if (!is_on_) return result;
    const auto scope = inside(id_);
    const DType dtype = result.dtype();
    if (module_.role == Module::Role::Embedding) {
      if (dora_) return to(dora_->embedded(x, result), dtype);
      const Tensor update = table_update(x);
      result = result + update;
      return to(result, dtype);
    }
    const bool four_bit = is_four_bit(base_format_);
    if (four_bit) result = clone(result);

    // The layers for bitsandbytes and AWQ leave the casts to autocast.
    const bool awq = base_format_ == Quantisation::Awq;
    const bool casts_update = four_bit || awq || base_format_ == Quantisation::Int8;
    const bool casts = !casts_update || !state().autocast;
    const Parameter& factor = down().weight();
    const Tensor input = casts ? to(x, is_own_unit_ ? factor.dtype : factor.read().dtype()) : x;
    if (dora_) {
      result = dora_->adapted(input, result);
      return casts ? to(result, dtype) : result;
    }
    Tensor update = is_convolution(module_) ? convolved(input, result.shape()) : product(input);
    if (awq && casts) update = to(update, dtype);
    update = scale(update);
    if (casts_update && casts) update = to(update, dtype);
    result = result + update;
    if (casts_update) return result;
    update.reset();
    return to(result, dtype);
  }

  Tensor product(const Tensor& x) const {
    const Tensor narrow = down()(dropout_(x));
    return up()(narrow);
  }

  Tensor convolved(const Tensor& x, const Shape& shape) const {
    const Shape& filters = down().weight().shape;
    if (x.rank() != filters.rank() || x.size(1) != filters[1]) {
      throw Error(
          "LoRA on {}, a convolution in groups, is not modelled. Leave it out of "
          "--lora_target_modules.",
          module_.name());
    }
    const auto run = [](const Module& factor, const Tensor& input, const Shape& result) {
      return factor.use(input, [&](const Tensor& given) {
        return convolution(given, factor.read(0), {}, result);
      });
    };
    const Tensor narrow = run(down(), dropout_(x), shape.with(1, filters[0]));
    return run(up(), narrow, shape);
  }

  Tensor table_update(const Tensor& ids) const {
    Tensor update = down().use(
        ids, [&](const Tensor& x) { return embedding(x, transpose(down().read(0), 0, 1)); });
    update = up()(update);
    update = scale(update);
    const bool scaled_table = base_.layer->parameters.size() > 1;
    return scaled_table ? scale(update) : update;
  }

  ModuleId id_;
  const Module& module_;
  const bool& is_on_;
  bool is_own_unit_;  // of FSDP1, which casts it only after PEFT has read its dtype
  Quantisation base_format_;
  const Module& base_;
  const Module& dropout_;
  std::array<Module*, 2> factors_;
  std::optional<DoraLayer> dora_;
};

// cuBLAS takes a stack of matrices as it is only if their rows or their columns are adjacent.
Tensor for_cublas(const Tensor& matrices) {
  const Shape& strides = matrices.layout().strides;
  if (strides[-1] == 1 || strides[-2] == 1) return matrices;
  return compute("contiguous", matrices.shape(), matrices.dtype(), {&matrices});
}

Tensor stacked_product(const char* op, const Shape& shape, const Tensor& a, const Tensor& b,
                       std::int64_t depth) {
  Tensor result = empty(op, shape, a.dtype());
  const Tensor left = for_cublas(a);
  const Tensor right = for_cublas(b);
  gemm(result, left, right, depth);
  return result;
}

// torch.baddbmm(base, a, b, alpha=scaling), with autocast off.
Tensor with_product(const Tensor& base, const Tensor& a, const Tensor& b) {
  Op op(base, a, b);
  op.save(a);
  op.save(b);
  return op.done(stacked_product("adapted weight", base.shape(), a, b, a.size(-1)), [](Node& node) {
    const Tensor& grad = node.grad();
    for (const int i : {1, 2}) {
      if (!node.needs(i)) continue;
      node.input_grads[i] =
          stacked_product("matmul", node.input(i).shape, grad, node.saved[2 - i], grad.size(-i));
      node.input_grads[i] = pointwise("grad", node.input_grads[i]);  // times the scaling
    }
    node.input_grads[0] = grad;
  });
}

// Up to 0.20, PEFT multiplies a stack's factors out, and holds that for the whole call. Such a PEFT
// comes with Transformers up to 5.19, except in Unsloth.
bool makes_whole_delta(const Job& job) {
  constexpr Version kFirstWithNewerPeft = {5, 20};
  return job.transformers < kFirstWithNewerPeft && !job.kernels.unsloth;
}

class ParameterAdapter final : public Layer {
 public:
  ParameterAdapter(models::Modules& modules, Module& module, Parameter& weight, std::int64_t rank,
                   const Job& job)
      : is_on_(modules.adapters_on),
        makes_delta_(makes_whole_delta(job)),
        weight_(weight),
        matrices_(weight.shape.rank() == 3 ? weight.shape[0] : 1),
        inputs_first_(weight.shape.rank() == 3 && module.is_transposed),
        rank_(rank),
        base_(modules.wrap(module)),
        factors_(add_factors(modules, module, module.id,
                             {Shape{rank * matrices_, weight.shape[inputs_first_ ? -2 : -1]},
                              Shape{weight.shape[inputs_first_ ? -1 : -2], rank * matrices_}},
                             job.lora->dtype)) {}

  bool has_forward() const override { return base_.layer->has_forward(); }
  Tensor forward(const Tensor& x) const override { return base_.layer->forward(x); }

  // _activate_lora. The sum is made when it is first read, and kept until the call returns.
  Tensors around(const Call& call) const {
    const auto proceed = [&](const Tensors& inputs) { return call.proceed(inputs); };
    if (!is_on_) return base_.call(call.inputs, proceed);
    const auto [first, second] = delta();
    const auto sum = [&, &a = first, &b = second] {
      const Tensor base = weight_.unpack ? weight_.unpack() : weight_.tensor;
      return b ? with_product(base, a, b) : base + a;
    };
    {
      const auto recording = no_grad();
      sum();  // register_parametrization tries it once
    }
    const Scoped<Tensor> cached(weight_.parametrised, {});
    const Scoped<std::function<void()>> lazily(weight_.on_read, [&, outer = weight_.on_read] {
      if (outer) outer();
      if (!weight_.parametrised) weight_.parametrised = sum();
    });
    return base_.call(call.inputs, proceed);
  }

  std::array<Parameter*, 2> adapters() const {
    return {&factors_[0]->weight(), &factors_[1]->weight()};
  }

 private:
  // For a stack, the two factors of what is added. For one matrix, their product.
  std::array<Tensor, 2> delta() const {
    const DType dtype = (weight_.unpack ? weight_.unpack() : weight_.read()).dtype();
    Tensor down = factors_[0]->read(0);
    Tensor up = factors_[1]->read(0);
    if (matrices_ == 1) return {to(linear(up, transpose(down, 0, 1)), dtype)};
    down = reshape(down, {matrices_, rank_, down.size(1)});
    up = permute(reshape(up, {up.size(0), rank_, matrices_}), {2, 0, 1});
    Tensor left = to(inputs_first_ ? transpose(down, 1, 2) : up, dtype);
    Tensor right = to(inputs_first_ ? transpose(up, 1, 2) : down, dtype);
    if (makes_delta_) return {scale(matmul(left, right))};
    return {std::move(left), std::move(right)};
  }

  const bool& is_on_;
  bool makes_delta_;
  Parameter& weight_;
  std::int64_t matrices_;
  bool inputs_first_;
  std::int64_t rank_;
  const Module& base_;
  std::array<Module*, 2> factors_;
};

template <typename Adapter>
std::array<Parameter*, 2> install_adapter(Module& module, std::unique_ptr<Adapter> layer,
                                          bool hooks) {
  const Adapter& adapter = *layer;
  module.layer = std::move(layer);
  if (hooks) {
    module.add_hook(
        {Hook::Level::Forward, [&adapter](const Call& call) { return adapter.around(call); }});
  }
  return adapter.adapters();
}

}  // namespace

bool takes_adapter(const Module& module) {
  using Role = Module::Role;
  return module.role == Role::Linear || module.role == Role::Head ||
         module.role == Role::Embedding || is_convolution(module);
}

std::array<Parameter*, 2> adapt_module(models::Modules& modules, Module& module, const Job& job,
                                       std::int64_t rank) {
  const bool hooks = !module.layer->has_forward();
  return install_adapter(module, std::make_unique<LoraLayer>(modules, module, job, rank), hooks);
}

std::array<Parameter*, 2> adapt_parameter(models::Modules& modules, Module& module,
                                          Parameter& weight, std::int64_t rank, const Job& job) {
  return install_adapter(
      module, std::make_unique<ParameterAdapter>(modules, module, weight, rank, job), true);
}

}  // namespace dryfit::training
