#include "models/layers.h"

#include <algorithm>

#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;
using Kind = Parameter::Kind;

Tensor inverse_root(const Tensor& mean_square) { return rsqrt(add_scalar(mean_square)); }

Tensor llama_rms_norm(const StockLayer& layer, const Tensor& x) {
  Tensor wide = to(x, DType::Float32);
  const Tensor variance = mean_last(pow(wide));
  wide = wide * inverse_root(variance);
  return layer.tensor(0) * to(wide, x.dtype());
}

Tensor gemma_rms_norm(const StockLayer& layer, const Tensor& x) {
  Tensor wide = to(x, DType::Float32);
  Tensor factor = mean_last(pow(wide));
  factor = add_scalar(factor);
  factor = rsqrt(factor);
  wide = wide * factor;
  factor.reset();
  factor = add_scalar(to(layer.tensor(0), DType::Float32));
  wide = wide * factor;
  factor.reset();
  return to(wide, x.dtype());
}

Tensor t5_norm(const StockLayer& layer, const Tensor& x) {
  Tensor variance = pow(to(x, DType::Float32));
  variance = mean_last(variance);
  Tensor normalised = x * inverse_root(variance);
  if (const DType dtype = layer.tensor(0).dtype(); is_half(dtype))
    normalised = to(normalised, dtype);
  return layer.tensor(0) * normalised;
}

Tensor per_expert(const StockLayer& layer, const Tensor& x) {
  return grouped_linear(x, layer.tensor(0));
}

Tensor affine_layer_norm(const StockLayer& layer, const Tensor& x) {
  return layer_norm(x, layer.tensor(0), layer.tensor(1));
}

Tensor affine(const StockLayer& layer, const Tensor& x) {
  return linear(x, layer.tensor(0), layer.tensor(1));
}

Tensor look_up(const StockLayer& layer, const Tensor& ids) {
  const Tensor rows = sim::embedding(ids, layer.tensor(0));
  return layer.parameters.size() > 1 ? scale(rows) : rows;
}

}  // namespace

void Parameter::move_to_device() {
  if (tensor) return;
  const Scoped site(state().site, {module, Category::Weights});
  tensor = empty(name, shape, dtype);
}

void Parameter::cast(DType to_dtype) {
  const Scoped site(state().site, {module, Category::Weights});
  dtype = to_dtype;
  tensor = to(tensor, dtype);
}

Module& Modules::add(std::string name, Module::Role role, StockLayer::Function function) {
  auto layer = std::make_unique<StockLayer>(function);
  StockLayer* stock = layer.get();
  return all_.emplace_back(
      Module{state().add_module(std::move(name)), role, stock, std::move(layer)});
}

void Modules::add_parameter(Module& module, const char* name, const Shape& shape, Kind kind) {
  module.stock->parameters.push_back(
      std::make_shared<Parameter>(Parameter{name, module.id, shape, dtype_, kind}));
}

void Modules::add_buffer(Module& module, const char* name, const Shape& shape, DType dtype) {
  module.stock->parameters.push_back(
      std::make_shared<Parameter>(Parameter{name, module.id, shape, dtype, Kind::Buffer, false}));
}

Module* Modules::linear(std::string name, std::int64_t in, std::int64_t out, bool bias) {
  Module& module = add(std::move(name), Module::Role::Linear, affine);
  add_parameter(module, "weight", {out, in}, Kind::Matrix);
  if (bias) add_parameter(module, "bias", {out}, Kind::Vector);
  return &module;
}

Module* Modules::embedding(std::string name, std::int64_t rows, std::int64_t width, bool scaled) {
  Module& module = add(std::move(name), Module::Role::Embedding, look_up);
  add_parameter(module, "weight", {rows, width}, Kind::Table);
  if (scaled) add_buffer(module, "embed_scale", {}, dtype_);
  return &module;
}

Module* Modules::norm(std::string name, Norm kind, std::int64_t width) {
  constexpr std::array<StockLayer::Function, 4> kFunctions = {llama_rms_norm, gemma_rms_norm,
                                                              t5_norm, affine_layer_norm};
  Module& module =
      add(std::move(name), kind < Norm::T5 ? Module::Role::RmsNorm : Module::Role::Other,
          kFunctions.at(static_cast<std::size_t>(kind)));
  add_parameter(module, "weight", {width}, Kind::Vector);
  if (kind == Norm::Layer) add_parameter(module, "bias", {width}, Kind::Vector);
  return &module;
}

Module* Modules::stacked(std::string name, std::int64_t count, std::int64_t in, std::int64_t out) {
  Module& module = add(std::move(name), Module::Role::Stacked, per_expert);
  add_parameter(module, "weight", {count, out, in}, Kind::Matrix);
  return &module;
}

Module* Modules::filters(std::string name, const Shape& shape) {
  Module* module = holder(std::move(name));
  add_parameter(*module, "weight", shape, Kind::Matrix);
  add_parameter(*module, "bias", {shape[0]}, Kind::Vector);
  return module;
}

BlockInfo* Modules::block(std::string name, bool checkpointed, bool sharded) {
  return &blocks_.emplace_back(
      BlockInfo{state().add_module(std::move(name)), checkpointed, sharded});
}

Module* Modules::holder(std::string name) {
  return &add(std::move(name), Module::Role::Other, nullptr);
}

std::vector<Parameter*> Modules::parameters() const {
  std::vector<Parameter*> found;
  for (const Module& module : all_) {
    for (const SharedParameter& parameter : module.layer->parameters) {
      const bool tied =
          module.role == Module::Role::Head && std::ranges::count(found, parameter.get()) > 0;
      if (!tied) found.push_back(parameter.get());
    }
  }
  return found;
}

}  // namespace dryfit::models
