// How Accelerate and PEFT divide a model into FSDP's units.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "training/engine.h"
#include "training/fsdp_schedule.h"
#include "training/optimizers.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;
using models::Parameter;

// Accelerate's _find_final_norm, among the children of the base model. Under PEFT the attribute
// `model` is the whole model.
Module* find_final_norm(Module& root, const Job& job) {
  const auto base = std::ranges::find_if(root.children, &Module::is_base_model);
  if (base == root.children.end()) return nullptr;
  const Module& holder = job.lora && (*base)->name() == "model" ? root : **base;
  Module* norm = nullptr;
  for (Module* child : holder.children) {
    if (child->class_name.find("Norm") != std::string_view::npos) norm = child;
  }
  return norm;
}

// To PyTorch, that is: the original of a saved copy lies beside it.
bool has_no_children(const Module& module) {
  return std::ranges::all_of(
      module.children, [](const Module* child) { return child->role == Module::Role::Inner; });
}

class FsdpEngine final : public Engine {
 public:
  FsdpEngine(models::Model& model, const Fsdp& fsdp) : job_(model.parts.job), fsdp_(fsdp) {
    models::Modules& modules = model.parts.modules;
    divide(modules);
    shard(modules);
    move_to_device(modules);
    Parameters shards;
    for (FsdpUnit& unit : units_) {
      unit.upcast();
      unit.add_shards_to(shards);
      offloaded += unit.offloaded();
    }
    if (fsdp.offload) offloaded += host_temporaries(shards);
    updater_.emplace(job_, shards);
    sort_by_module(modules);
    schedule_ =
        fsdp.version == 1 ? schedule_fsdp1(job_, fsdp, wrapped_) : schedule_fsdp2(job_, wrapped_);
  }

  void begin_forward() override { schedule_->begin_forward(); }
  void end_forward() override { schedule_->end_forward(); }
  void begin_backward() override {
    schedule_->begin_backward(last_micro_batch || !job_.parallel.no_sync);
  }
  void end_backward() override { schedule_->end_backward(); }

  void step() override { updater_->step(); }
  void zero_grad() override { updater_->zero_grad(); }
  Bytes paged_bytes() const override { return updater_->paged_bytes(); }

 private:
  // fsdp2_prepare_model holds the state dict, and so all that is on the device, until it is done.
  void shard(const models::Modules& modules) {
    Tensors state_dict;
    if (fsdp_.version == 2 && job_.uses_trainer()) {
      for (const Parameter* weight : weights_of(modules)) state_dict.push_back(weight->tensor);
    }
    for (FsdpUnit& unit : units_) unit.shard();
  }

  // On the host AdamW takes one shard at a time, and makes two more of its size for the
  // denominator.
  Bytes host_temporaries(const Parameters& shards) const {
    Bytes largest = 0;
    for (const Parameter* shard : shards) {
      if (shard->trainable)
        largest = std::max(largest, shard->shape.numel() * size_of(shard->dtype));
    }
    return job_.optimizer == Optimizer::AdamW ? 2 * largest : 0;
  }

  void take(const Module& module, Parameters& parameters, bool only_trainable = false) {
    for (const auto& parameter : module.layer->parameters) {
      if (parameter->kind == Parameter::Kind::Buffer || (only_trainable && !parameter->trainable))
        continue;
      if (taken_.insert(parameter.get()).second) parameters.push_back(parameter.get());
    }
  }

  void add_unit(std::vector<Module*> modules, Parameters parameters, bool reshards) {
    if (parameters.empty()) return;
    if (modules.front()->parent == nullptr) modules.clear();
    wrapped_.push_back({std::move(modules),
                        &units_.emplace_back(job_, fsdp_, std::move(parameters)),
                        reshards && fsdp_.reshard_after_forward});
  }

  // A unit of the weights in `modules` that no earlier unit has taken.
  void wrap(std::vector<Module*> modules, bool reshards) {
    std::erase(modules, nullptr);
    Parameters parameters;
    for (Module* module : modules) {
      for (const Module* inner : under(*module)) take(*inner, parameters);
    }
    add_unit(std::move(modules), std::move(parameters), reshards);
  }

  void divide(models::Modules& modules) {
    for (Module* module : bottom_up(modules.root())) {
      if (!fsdp_.wrap_blocks || module->parent == nullptr) continue;
      if (module->no_split) {
        wrap({module}, true);
      } else if ((fsdp_.version == 1 || fsdp_.wraps_adapters) && job_.lora &&
                 has_no_children(*module)) {
        // A flat tensor trains whole or not at all, so PEFT makes a unit of each trainable layer.
        Parameters parameters;
        take(*module, parameters, /*only_trainable=*/true);
        add_unit({module}, std::move(parameters), true);
      }
    }
    wrap_ends(modules);
    wrap({&modules.root()}, fsdp_.reshards_root);
  }

  void wrap_ends(models::Modules& modules) {
    Module* embedding = modules.input_embeddings;
    Module* head = predicts_tokens(job_.task) ? modules.head() : nullptr;
    const auto has_weight = [](const Module* module) {
      return module != nullptr && !module->holder().parameters.empty();
    };
    const bool tied =
        has_weight(head) && has_weight(embedding) && &head->weight() == &embedding->weight();
    if (!tied && (fsdp_.wrap_ends || fsdp_.wraps_embedding)) wrap({embedding}, true);
    if (!tied && fsdp_.wraps_head) wrap({head}, true);
    if (fsdp_.wrap_ends)
      wrap({find_final_norm(modules.root(), job_), tied ? embedding : nullptr, head}, false);
  }

  void sort_by_module(models::Modules& modules) {
    std::unordered_map<const Module*, std::size_t> places;
    for (const Module* module : under(modules.root())) places.emplace(module, places.size());
    std::ranges::stable_sort(wrapped_, {}, [&](const Wrapped& wrapped) {
      std::size_t first = wrapped.modules.empty() ? 0 : places.size();
      for (const Module* module : wrapped.modules) first = std::min(first, places[module]);
      return first;
    });
  }

  const Job& job_;
  const Fsdp& fsdp_;
  std::unordered_set<const Parameter*> taken_;
  std::deque<FsdpUnit> units_;
  std::vector<Wrapped> wrapped_;
  std::unique_ptr<FsdpSchedule> schedule_;
  std::optional<Updater> updater_;
};

}  // namespace

std::unique_ptr<Engine> make_fsdp(models::Model& model, const Fsdp& fsdp) {
  return std::make_unique<FsdpEngine>(model, fsdp);
}

}  // namespace dryfit::training
