#include "models/layers.h"

#include <algorithm>
#include <unordered_set>

#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;
using Kind = Parameter::Kind;
using Role = Module::Role;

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

Module& made(Module& module, Role role, std::string_view class_name,
             StockLayer::Function function) {
  module.role = role;
  module.class_name = class_name;
  module.stock->function = std::move(function);
  return module;
}

template <typename MaybeConstModule, typename Visit>
void walk(MaybeConstModule& module, bool parents_first, const Visit& visit) {
  if (parents_first) visit(module);
  for (Module* child : module.children) walk(*child, parents_first, visit);
  if (!parents_first) visit(module);
}

struct Collected {
  std::vector<Parameter*> all;
  std::unordered_set<const Parameter*> shared;

  void add(const Module& module) {
    for (const SharedParameter& parameter : module.layer->parameters) {
      if (parameter.use_count() == 1 || shared.insert(parameter.get()).second)
        all.push_back(parameter.get());
    }
  }
};

}  // namespace

void Parameter::move_to_device() {
  if (tensor) return;
  const Scoped site(state().site, {module, Category::Weights});
  tensor = empty(name, shape, dtype);
}

void Parameter::cast(DType to_dtype) {
  const Scoped site(state().site, {module, Category::Weights});
  dtype = to_dtype;
  if (tensor) tensor = to(tensor, dtype);
}

Tensors Call::proceed(const Tensors& given) const {
  const auto scope = inside(module.id);
  if (left_ == 0) return forward_(given);
  return module.hooks_[left_ - 1].run({module, given, positional, forward_, left_ - 1});
}

Block Call::kept() const {
  return [&called = module, count = positional, forward = forward_, left = left_](
             const Tensors& given) { return Call(called, given, count, forward, left).proceed(); };
}

Tensors Module::run_hooks(const Tensors& inputs, const sim::Block& forward,
                          std::size_t positional) const {
  return Call(*this, inputs, std::min(positional, inputs.size()), forward, hooks_.size()).proceed();
}

void Module::add_hook(Hook hook) {
  const auto place = std::ranges::upper_bound(hooks_, hook.level, {}, &Hook::level);
  hooks_.insert(place, std::move(hook));
}

Module* Module::child(std::string_view part) const {
  const std::size_t start = parent == nullptr ? 0 : name().size() + 1;
  const auto found = std::find_if(children.rbegin(), children.rend(), [&](const Module* one) {
    return one->role != Role::Inner && std::string_view(one->name()).substr(start) == part;
  });
  return found == children.rend() ? nullptr : *found;
}

bool Module::is_inside(const Module& other) const {
  return this == &other || (parent != nullptr && parent->is_inside(other));
}

Modules::Modules(DType dtype) : dtype_(dtype), all_(1) {
  auto layer = std::make_unique<StockLayer>();
  root().stock = layer.get();
  root().layer = std::move(layer);
}

Module& Modules::adopt(Module& parent, ModuleId id, Role role, std::unique_ptr<Layer> layer) {
  Module& module = all_.emplace_back();
  module.id = id;
  module.role = role;
  module.parent = &parent;
  module.layer = std::move(layer);
  parent.children.push_back(&module);
  return module;
}

Module& Modules::add(Module& parent, std::string_view part, Role role) {
  std::string name;
  name.reserve(parent.name().size() + 1 + part.size());
  if (parent.parent != nullptr) name.append(parent.name()).push_back('.');
  name.append(part);
  auto layer = std::make_unique<StockLayer>();
  StockLayer* stock = layer.get();
  if (role == Role::Linear || role == Role::Head) stock->function = affine;
  Module& module = adopt(parent, state().add_module(std::move(name)), role, std::move(layer));
  module.stock = stock;
  return module;
}

Module& Modules::add_inner(Module& parent, ModuleId label, std::unique_ptr<Layer> layer) {
  return adopt(parent, label, Role::Inner, std::move(layer));
}

Module& Modules::wrap(Module& module) {
  Module& inner = add_inner(module, module.id, std::move(module.layer));
  inner.base = std::exchange(module.base, &inner);
  return inner;
}

Parameter& Modules::add_tensor(Module& module, const char* name, const Shape& shape, DType dtype,
                               Kind kind) {
  return *module.layer->parameters.emplace_back(std::make_shared<Parameter>(
      Parameter{name, module.id, shape, dtype, kind, kind != Kind::Buffer}));
}

void Modules::tie(Module& module, std::size_t place, const Module& source, std::size_t from) {
  module.holder().parameters.at(place) = source.holder().parameters.at(from);
}

std::vector<Parameter*> Modules::parameters() const {
  Collected collected;
  walk(root(), true, [&](const Module& module) { collected.add(module); });
  return std::move(collected.all);
}

std::vector<Parameter*> Modules::parameters_as_moved() const {
  Collected collected;
  walk(root(), false, [&](const Module& module) { collected.add(module); });
  return std::move(collected.all);
}

Module* Modules::head() {
  const auto found = std::find_if(all_.rbegin(), all_.rend(),
                                  [](const Module& module) { return module.role == Role::Head; });
  return found == all_.rend() ? nullptr : &*found;
}

Module& Modules::at(std::string_view name) {
  // The module that was added last is usually a near relative.
  Module* module = &all_.back();
  const auto holds = [name](const std::string& own) {
    return name.size() > own.size() && name[own.size()] == '.' && name.starts_with(own);
  };
  while (module->parent != nullptr && !holds(module->name())) module = module->parent;
  std::size_t start = module->parent == nullptr ? 0 : module->name().size() + 1;
  while (start < name.size()) {
    const std::string_view part = name.substr(start, name.find('.', start) - start);
    Module* found = module->child(part);
    module = found != nullptr ? found : &add(*module, part);
    start += part.size() + 1;
  }
  return *module;
}

void Modules::add_parameter(Module& module, const char* name, const Shape& shape, Kind kind) {
  add_tensor(module, name, shape, dtype_, kind);
}

void Modules::add_buffer(Module& module, const char* name, const Shape& shape, DType dtype) {
  add_tensor(module, name, shape, dtype, Kind::Buffer);
}

Module* Modules::linear(std::string_view name, std::int64_t in, std::int64_t out, bool bias) {
  Module& module = made(at(name), Role::Linear, "Linear", affine);
  add_parameter(module, "weight", {out, in}, Kind::Matrix);
  if (bias) add_parameter(module, "bias", {out}, Kind::Vector);
  return &module;
}

Module* Modules::embedding(std::string_view name, std::int64_t rows, std::int64_t width,
                           bool scaled) {
  Module& module = made(at(name), Role::Embedding, "Embedding", look_up);
  add_parameter(module, "weight", {rows, width}, Kind::Table);
  if (scaled) add_buffer(module, "embed_scale", {}, dtype_);
  return &module;
}

Module* Modules::norm(std::string_view name, Norm kind, std::int64_t width) {
  constexpr std::array kFunctions = {llama_rms_norm, gemma_rms_norm, t5_norm, affine_layer_norm};
  Module& module = made(at(name), kind < Norm::T5 ? Role::RmsNorm : Role::Other,
                        kind < Norm::T5 ? "RMSNorm" : "LayerNorm",
                        kFunctions.at(static_cast<std::size_t>(kind)));
  add_parameter(module, "weight", {width}, Kind::Vector);
  if (kind == Norm::Layer) add_parameter(module, "bias", {width}, Kind::Vector);
  return &module;
}

Module* Modules::filters(std::string_view name, const Shape& shape) {
  Module& module = at(name);
  module.class_name = shape.rank() == 3 ? "Conv1d" : "Conv2d";
  add_parameter(module, "weight", shape, Kind::Matrix);
  add_parameter(module, "bias", {shape[0]}, Kind::Vector);
  return &module;
}

Module* Modules::block(std::string_view name) {
  Module& module = at(name);
  module.parent->class_name = "ModuleList";
  module.class_name = "Block";
  module.checkpointed = module.no_split = true;
  return &module;
}

std::vector<Module*> under(Module& top) {
  std::vector<Module*> found;
  walk(top, true, [&](Module& module) { found.push_back(&module); });
  return found;
}

std::vector<Module*> bottom_up(Module& top) {
  std::vector<Module*> found;
  walk(top, false, [&](Module& module) { found.push_back(&module); });
  return found;
}

}  // namespace dryfit::models
