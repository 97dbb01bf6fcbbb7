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

const Parameter* add_adapter(Layer& layer, const Module& module, const Lora& lora, const char* name,
                             const Shape& shape) {
  const Parameter adapter = {
      .name = name, .module = module.id, .shape = shape, .dtype = lora.dtype, .is_adapter = true};
  return layer.parameters.emplace_back(std::make_shared<Parameter>(adapter)).get();
}

// PEFT's lora.Linear and lora.Embedding.
class LoraLayer final : public Layer {
 public:
  LoraLayer(models::Modules& modules, Module& module, const Job& job, const Lora& lora)
      : id_(state().add_module(module.name() + ".lora")),
        is_table_(module.role == Role::Embedding),
        is_own_unit_(job.parallel.as<Fsdp>() != nullptr && job.parallel.as<Fsdp>()->version == 1 &&
                     job.parallel.as<Fsdp>()->wrap_blocks),
        base_format_(module.weight().kind == Parameter::Kind::Quantised ? job.quantisation
                                                                        : Quantisation::None),
        base_(modules.wrap(module)) {
    const auto add_child = [&](models::StockLayer::Function function) {
      auto layer = std::make_unique<models::StockLayer>();
      layer->function = std::move(function);
      return &modules.add_inner(module, id_, std::move(layer));
    };
    const auto product = [](const Layer& layer, const Tensor& x) {
      return linear(x, layer.tensor(0));
    };
    dropout_ = add_child(
        [chance = lora.dropout](const Layer&, const Tensor& x) { return dropout(x, chance); });
    down_ = add_child(product);
    up_ = add_child(product);
    const Shape shape = module.weight().shape;
    add_adapter(*down_->layer, module, lora, "lora_A.default.weight",
                {lora.rank, shape[is_table_ ? 0 : 1]});
    add_adapter(*up_->layer, module, lora, "lora_B.default.weight",
                {shape[is_table_ ? 1 : 0], lora.rank});
  }

  Tensor forward(const Tensor& x) const override {
    Tensor result = base_(x);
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
    const Parameter& down = down_->weight();
    const Tensor input = casts ? to(x, is_own_unit_ ? down.dtype : down.read().dtype()) : x;
    Tensor update = (*down_)((*dropout_)(input));
    update = (*up_)(update);
    update = scale(update);
    if (quantised && casts) update = to(update, dtype);
    result = result + update;
    if (quantised) return result;
    update.reset();
    return to(result, dtype);
  }

 private:
  Tensor table_update(const Tensor& ids) const {
    Tensor update = down_->use(
        ids, [&](const Tensor& x) { return embedding(x, transpose(down_->read(0), 0, 1)); });
    update = (*up_)(update);
    update = scale(update);
    const bool scaled_table = base_.layer->parameters.size() > 1;
    return scaled_table ? scale(update) : update;
  }

  ModuleId id_;
  bool is_table_;
  bool is_own_unit_;  // of FSDP1, which casts it only after PEFT has read its dtype
  Quantisation base_format_;
  const Module& base_;
  Module* dropout_ = nullptr;
  Module* down_ = nullptr;
  Module* up_ = nullptr;
};

// An adapter of a bare parameter is added to it at each use, so a copy of the whole is kept.
class MergedLoraLayer final : public Layer {
 public:
  MergedLoraLayer(Module& module, const Lora& lora) : weight_(module.weight()) {
    const Shape& shape = weight_.shape;
    const std::int64_t matrices = shape.rank() == 3 ? shape[0] : 1;
    // One matrix for the gate and the up projection gets the ranks of both.
    rank_ = lora.rank * (module.name().ends_with("gate_up_proj") ? 2 : 1);
    base_ = std::move(module.layer);
    parameters = base_->parameters;
    down_ =
        add_adapter(*this, module, lora, "lora_A.default.weight", {rank_ * matrices, shape[-1]});
    up_ = add_adapter(*this, module, lora, "lora_B.default.weight", {shape[-2], rank_ * matrices});
  }

  Tensor forward(const Tensor& x) const override {
    const Tensor& base = weight_.tensor;
    const std::int64_t matrices = base.numel() / (base.size(-1) * base.size(-2));
    const Tensor up = to(reshape(up_->tensor, {matrices, base.size(-2), rank_}), base.dtype());
    const Tensor down = to(reshape(down_->tensor, {matrices, rank_, base.size(-1)}), base.dtype());
    const Tensor merged = add_batched_product(base, up, down);
    return base.shape().rank() == 3 ? grouped_linear(x, merged) : linear(x, merged);
  }

 private:
  const Parameter& weight_;
  std::int64_t rank_ = 0;
  std::unique_ptr<Layer> base_;
  const Parameter* down_ = nullptr;
  const Parameter* up_ = nullptr;
};

// PEFT's ModulesToSaveWrapper: a trained copy runs, and the frozen original stays loaded.
void save_copy(models::Modules& modules, Module& module) {
  auto layer = std::make_unique<models::StockLayer>(*module.stock);
  for (auto& copy : layer->parameters) {
    copy = std::make_shared<Parameter>(*copy);
    copy->module = module.id;
    copy->trainable = copy->kind != Parameter::Kind::Buffer;
    copy->tensor.reset();
    if (module.role == Role::Head && copy->kind == Parameter::Kind::Table)
      copy->kind = Parameter::Kind::Matrix;
  }
  module.stock = layer.get();
  modules.add_inner(module, module.id, std::exchange(module.layer, std::move(layer)));
}

using Matcher = bool (*)(const Module& module, const std::string& word);

bool is_bare(const Module& module) {
  return module.role == Role::Stacked || module.role == Role::Router;
}

// PEFT finds stacked experts under the names that their layers had in Transformers 4.
std::string stacked_name(const std::string& target) {
  if (target == "w2") return "down_proj";
  const bool widening =
      target == "w1" || target == "w3" || target == "gate_proj" || target == "up_proj";
  return widening ? "gate_up_proj" : target;
}

bool takes_adapter(const Module& module, const std::string& word) {
  const std::string& name = module.name();
  const std::string target = module.role == Role::Stacked ? stacked_name(word) : word;
  const bool supported =
      module.role != Role::RmsNorm && module.role != Role::Other && module.role != Role::Inner;
  return supported && name.ends_with(target) &&
         (name.size() == target.size() || name[name.size() - target.size() - 1] == '.');
}

bool is_saved(const Module& module, const std::string& ending) {
  if (module.role == Role::Inner || module.layer->parameters.empty()) return false;
  return module.name().ends_with(ending) ||
         (module.role == Role::Head && module.name().starts_with(ending + '.'));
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
    for (const Module& module : modules) {
      if (!module.layer->parameters.empty()) endings.insert(split(module.name(), ".").back());
    }
    throw Error("--{}: no layer of the model matches '{}'. Did you mean {}?", setting,
                printable(word), nearest(word, {endings.begin(), endings.end()}));
  }
}

bool matches_one_of(const Module& module, const std::vector<std::string>& words, Matcher matches) {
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
// compute dtype; then the copies; and last the adapters are cast to `dtype`.
void move_beside_quantised_base(models::Modules& modules, const Job& job, DType dtype) {
  std::vector<Parameter*> adapters;
  for (const Module& module : modules) {
    if (dynamic_cast<const LoraLayer*>(module.layer.get()) == nullptr) continue;
    const bool four_bit = module.weight().kind == Parameter::Kind::Quantised &&
                          job.quantisation != Quantisation::Int8;
    for (const Module* child : module.children) {
      if (child == module.base || child->layer->parameters.empty()) continue;
      Parameter* parameter = &child->weight();
      parameter->dtype = four_bit ? job.dtype : DType::Float32;
      if (module.role == Role::Embedding) parameter->dtype = module.weight().dtype;
      parameter->move_to_device();
      adapters.push_back(parameter);
    }
  }
  for (Parameter* parameter : modules.parameters_as_moved()) parameter->move_to_device();
  for (Parameter* adapter : adapters) adapter->cast(dtype);
}

}  // namespace

void add_adapters(models::Model& model) {
  const Job& job = model.parts.job;
  if (!job.lora) return;
  const Lora& lora = *job.lora;
  models::Modules& modules = model.parts.modules;
  // PEFT passes over a target that is absent as long as another is there, which hides a typo.
  const bool any_target = std::ranges::any_of(modules, [&](const Module& module) {
    return matches_one_of(module, lora.targets, takes_adapter);
  });
  if (!lora.from_file || !any_target)
    require_match(modules, "lora_target_modules", lora.targets, takes_adapter);
  require_match(modules, "lora_modules_to_save", lora.modules_to_save, is_saved);

  for (Parameter* parameter : modules.parameters()) parameter->trainable = false;
  for (Module* each : under(modules.root())) {
    Module& module = *each;
    const bool new_head = module.role == Role::Head && !predicts_tokens(job.task);
    if (new_head || matches_one_of(module, lora.modules_to_save, is_saved)) {
      refuse_if_quantised(module, module.weight(), "lora_modules_to_save");
      save_copy(modules, module);
    } else if (lora.targets.empty() ? module.role == Role::Linear || is_bare(module)
                                    : matches_one_of(module, lora.targets, takes_adapter)) {
      if (is_bare(module)) {
        module.layer = std::make_unique<MergedLoraLayer>(module, lora);
      } else {
        module.layer = std::make_unique<LoraLayer>(modules, module, job, lora);
      }
    }
  }
  if (job.quantisation != Quantisation::None) move_beside_quantised_base(modules, job, lora.dtype);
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
