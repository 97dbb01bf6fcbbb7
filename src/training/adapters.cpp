#include "training/adapters.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Layer;
using models::Module;
using models::Parameter;
using Role = Module::Role;

class LoraLayer final : public Layer {
 public:
  LoraLayer(Module& module, const Job& job, const Lora& lora)
      : id_(state().add_module(module.name() + ".lora")),
        dropout_(lora.dropout),
        is_table_(module.role == Role::Embedding),
        base_format_(module.weight().kind == Parameter::Kind::Quantised ? job.quantisation
                                                                        : Quantisation::None) {
    const Shape shape = module.weight().shape;
    base_ = std::move(module.layer);
    parameters = base_->parameters;
    // PEFT keeps adapters in fp32 whatever the base is.
    const auto add = [&](const char* name, const Shape& size) {
      return parameters
          .emplace_back(
              std::make_shared<Parameter>(Parameter{name, module.id, size, DType::Float32}))
          .get();
    };
    down_ = add("lora_A.default.weight", {lora.rank, shape[is_table_ ? 0 : 1]});
    up_ = add("lora_B.default.weight", {shape[is_table_ ? 1 : 0], lora.rank});
  }

  Tensor forward(const Tensor& x) const override {
    Tensor result = base_->forward(x);
    const auto scope = inside(id_);
    const DType dtype = result.dtype();
    if (is_table_) {
      const Tensor update = table_update(x);
      result = result + update;
      return to(result, dtype);
    }
    const bool quantised = base_format_ != Quantisation::None;
    if (quantised && base_format_ != Quantisation::Int8) result = clone(result);

    // Only the layers for bitsandbytes leave the casts to autocast.
    const bool casts = !quantised || !state().autocast;
    const Tensor input = casts ? to(x, DType::Float32) : x;
    Tensor update = linear(dropout(input, dropout_), down_->tensor);
    update = linear(update, up_->tensor);
    update = scale(update);
    if (quantised && casts) update = to(update, dtype);
    result = result + update;
    if (quantised) return result;
    update.reset();
    return to(result, dtype);
  }

 private:
  Tensor table_update(const Tensor& ids) const {
    Tensor update = embedding(ids, transpose(down_->tensor, 0, 1));
    update = linear(update, up_->tensor);
    update = scale(update);
    const bool scaled_table = base_->parameters.size() > 1;
    return scaled_table ? scale(update) : update;
  }

  ModuleId id_;
  double dropout_;
  bool is_table_;
  Quantisation base_format_;
  std::unique_ptr<Layer> base_;
  const Parameter* down_ = nullptr;
  const Parameter* up_ = nullptr;
};

// PEFT's ModulesToSaveWrapper: a trained copy runs, and the frozen original stays loaded.
class SavedCopy final : public Layer {
 public:
  explicit SavedCopy(Module& module) : copy_(module.stock->function) {
    parameters = module.layer->parameters;
    for (const auto& original : module.stock->parameters) {
      const auto& copy = copy_.parameters.emplace_back(std::make_shared<Parameter>(*original));
      copy->module = module.id;
      copy->trainable = copy->kind != Parameter::Kind::Buffer;
      copy->tensor.reset();
      if (module.role == Role::Head && copy->kind == Parameter::Kind::Table)
        copy->kind = Parameter::Kind::Matrix;
      parameters.push_back(copy);
    }
    module.stock = &copy_;
  }

  Tensor forward(const Tensor& x) const override { return copy_.forward(x); }

 private:
  models::StockLayer copy_;
};

using Matcher = bool (*)(const Module& module, const std::string& word);

bool takes_adapter(const Module& module, const std::string& target) {
  const std::string& name = module.name();
  const bool supported =
      module.role == Role::Linear || module.role == Role::Head || module.role == Role::Embedding;
  return supported && name.ends_with(target) &&
         (name.size() == target.size() || name[name.size() - target.size() - 1] == '.');
}

bool is_saved(const Module& module, const std::string& ending) {
  return module.name().ends_with(ending);
}

bool names_parameter(const Module& module, const Parameter& parameter, const std::string& part) {
  return parameter.kind != Parameter::Kind::Buffer &&
         (module.name() + '.' + parameter.name).find(part) != std::string::npos;
}

bool has_named_parameter(const Module& module, const std::string& part) {
  return std::ranges::any_of(module.layer->parameters, [&](const auto& parameter) {
    return names_parameter(module, *parameter, part);
  });
}

void require_match(models::Modules& modules, std::string_view setting,
                   const std::vector<std::string>& wanted, Matcher matches) {
  for (const std::string& word : wanted) {
    if (std::ranges::any_of(modules, [&](const Module& module) { return matches(module, word); }))
      continue;
    std::set<std::string> endings;
    for (const Module& module : modules) endings.insert(split(module.name(), ".").back());
    throw Error("--{}: no layer of the model matches '{}'. Did you mean {}?", setting,
                printable(word), nearest(word, {endings.begin(), endings.end()}));
  }
}

bool matches_any(const Module& module, const std::vector<std::string>& words, Matcher matches) {
  return std::ranges::any_of(words, [&](const std::string& word) { return matches(module, word); });
}

void refuse_if_quantised(const Module& module, const Parameter& parameter,
                         std::string_view setting) {
  if (parameter.kind != Parameter::Kind::Quantised) return;
  throw Error(
      "--{} names {}, which is quantised and cannot be trained. Give it an adapter instead.",
      setting, module.name());
}

// Adapters of a base that is on the device already arrive there first, those of 4-bit layers in the
// compute dtype; then the copies; and last the adapters are cast to fp32.
void move_beside_quantised_base(models::Modules& modules, const Job& job) {
  std::vector<Parameter*> adapters;
  for (const Module& module : modules) {
    if (dynamic_cast<const LoraLayer*>(module.layer.get()) == nullptr) continue;
    const bool four_bit = module.weight().kind == Parameter::Kind::Quantised &&
                          job.quantisation != Quantisation::Int8;
    for (const auto& parameter : module.layer->parameters) {
      if (parameter->tensor) continue;
      if (four_bit) parameter->dtype = job.dtype;
      if (module.role == Role::Embedding) parameter->dtype = module.weight().dtype;
      parameter->move_to_device();
      adapters.push_back(parameter.get());
    }
  }
  for (Parameter* parameter : modules.parameters()) parameter->move_to_device();
  for (Parameter* adapter : adapters) adapter->cast(DType::Float32);
}

}  // namespace

void add_adapters(models::Model& model) {
  const Job& job = model.parts.job;
  if (!job.lora) return;
  const Lora& lora = *job.lora;
  models::Modules& modules = model.parts.modules;
  // PEFT passes over a target that is absent as long as another is there, which hides a typo.
  require_match(modules, "lora_target_modules", lora.targets, takes_adapter);
  require_match(modules, "lora_modules_to_save", lora.modules_to_save, is_saved);

  for (Parameter* parameter : modules.parameters()) parameter->trainable = false;
  for (Module& module : modules) {
    const bool new_head = module.role == Role::Head && job.task != Task::CausalLm;
    if (new_head || matches_any(module, lora.modules_to_save, is_saved)) {
      refuse_if_quantised(module, module.weight(), "lora_modules_to_save");
      module.layer = std::make_unique<SavedCopy>(module);
    } else if (lora.targets.empty() ? module.role == Role::Linear
                                    : matches_any(module, lora.targets, takes_adapter)) {
      module.layer = std::make_unique<LoraLayer>(module, job, lora);
    }
  }
  if (job.quantisation != Quantisation::None) move_beside_quantised_base(modules, job);
}

void select_trainable(models::Model& model) {
  const Job& job = model.parts.job;
  if (job.trainable_modules.empty()) return;
  models::Modules& modules = model.parts.modules;
  require_match(modules, "trainable_modules", job.trainable_modules, has_named_parameter);
  if (!job.lora) {
    for (Parameter* parameter : modules.parameters()) parameter->trainable = false;
  }
  for (const Module& module : modules) {
    for (const auto& parameter : module.layer->parameters) {
      for (const std::string& part : job.trainable_modules) {
        if (!names_parameter(module, *parameter, part)) continue;
        refuse_if_quantised(module, *parameter, "trainable_modules");
        parameter->trainable = true;
      }
    }
  }
}

}  // namespace dryfit::training
