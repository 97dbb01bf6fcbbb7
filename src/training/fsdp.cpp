// When FSDP gathers, frees and reduces each unit, as Accelerate sets it up.

#include <algorithm>
#include <unordered_set>

#include "job/releases.h"
#include "training/engine.h"
#include "training/fsdp_unit.h"
#include "training/optimizers.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;
using models::Parameter;

struct Member {
  FsdpUnit unit;
  std::int64_t number;
  bool reshards_after_forward;
  const Module* first = nullptr;  // of several modules, the one whose input ends their backward
  Member* previous = nullptr;     // whose forward ended before this one's
  Member* next = nullptr;         // whose forward began after this one's
  bool in_backward = false;
  bool awaits_reduction = false;
};

class FsdpEngine final : public Engine, models::ModuleWrapper {
 public:
  FsdpEngine(models::Model& model, const Fsdp& fsdp)
      : job_(model.parts.job),
        fsdp_(fsdp),
        hook_(state().on_mark, [this](Node& mark) { reached(mark); }) {
    divide(model);
    for (Member& member : members_) member.unit.shard();
    for (Parameter* buffer : model.parts.modules.parameters()) buffer->move_to_device();
    Parameters shards;
    for (Member& member : members_) {
      member.unit.upcast();
      member.unit.add_shards_to(shards);
      offloaded += member.unit.offloaded();
    }
    if (fsdp.offload) offloaded += host_temporaries(shards);
    updater_.emplace(job_, shards);

    auto& run_block = model.parts.hooks.run_block;
    run_block = [this, inner = std::move(run_block)](const models::BlockInfo& info,
                                                     const Block& block, Tensors inputs) {
      const auto run = [&](const Tensor& x) {
        inputs[0] = x;
        return (inner ? inner(info, block, inputs) : block(inputs))[0];
      };
      Member* member = by_module_[info.id];
      return Tensors{member != nullptr ? run_unit(*member, Tensor(inputs[0]), true, run)
                                       : run(inputs[0])};
    };
  }

  Tensor around(const Module& module, const Tensor& x, const Forward& forward) override {
    Member& member = *by_module_[module.id];
    return run_unit(member, x, member.first == nullptr || member.first == &module, forward);
  }

  void begin_forward() override {
    last_begun_ = last_ended_ = nullptr;
    if (root_ != nullptr) enter(*root_);
  }

  void end_forward() override {
    overlap_.all_gather.reset();
    if (root_ != nullptr) root_->previous = last_ended_;
  }

  void begin_backward() override {
    if (root_ != nullptr) before_backward(*root_);
  }

  void end_backward() override {
    if (Member* due = std::exchange(late_, nullptr)) after_backward(*due);
    for (Member& member : members_) {
      if (member.awaits_reduction) after_backward(member);
    }
    overlap_ = {};
    held_.clear();
    for (Member& member : members_) {
      if (frees_in_backward()) member.unit.reshard();
      member.unit.end_backward(syncs());
    }
  }

  void step() override { updater_->step(); }
  void zero_grad() override { updater_->zero_grad(); }
  Bytes paged_bytes() const override { return updater_->paged_bytes(); }

 private:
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

  bool syncs() const { return last_micro_batch || job_.framework == Framework::Plain; }
  bool frees_in_backward() const {
    return syncs() || fsdp_.reshard_after_forward || fsdp_.version == 2;
  }

  // A unit of those of the modules' weights that no earlier unit has taken.
  Member* add_unit(const std::vector<Module*>& modules, bool reshards,
                   bool only_trainable = false) {
    Parameters parameters;
    for (const Module* module : modules) {
      for (const auto& parameter : module->layer->parameters) {
        if (parameter->kind == Parameter::Kind::Buffer || (only_trainable && !parameter->trainable))
          continue;
        if (taken_.insert(parameter.get()).second) parameters.push_back(parameter.get());
      }
    }
    if (parameters.empty()) return nullptr;
    return &members_.emplace_back(Member{FsdpUnit(job_, fsdp_, std::move(parameters)),
                                         std::ssize(members_),
                                         reshards && fsdp_.reshard_after_forward});
  }

  Member* wrap_modules(std::vector<Module*> modules, bool reshards, bool only_trainable = false) {
    std::erase(modules, nullptr);
    Member* member = add_unit(modules, reshards, only_trainable);
    for (Module* module : member != nullptr ? modules : std::vector<Module*>()) {
      by_module_[module->id] = member;
      module->wrapper = this;
    }
    return member;
  }

  void divide(models::Model& model) {
    models::Modules& modules = model.parts.modules;
    by_module_.resize(state().trace.modules.size());
    std::vector<Module*> all;
    for (Module& module : modules) all.push_back(&module);

    // A flat tensor trains whole or not at all, so PEFT makes a unit of each trainable layer.
    if (fsdp_.version == 1 && job_.lora && fsdp_.wrap_blocks) {
      for (Module* module : all) wrap_modules({module}, true, /*only_trainable=*/true);
    }
    for (const models::BlockInfo& block : modules.blocks()) {
      if (!block.sharded || !fsdp_.wrap_blocks) continue;
      const std::string prefix = state().trace.modules[block.id] + '.';
      const auto first = std::ranges::upper_bound(all, block.id, {}, &Module::id);
      const auto end = std::find_if(first, all.end(), [&](const Module* module) {
        return !module->name().starts_with(prefix);
      });
      by_module_[block.id] = add_unit({first, end}, true);
    }
    if (fsdp_.wrap_ends) wrap_ends(model);
    root_ = add_unit(all, false);
  }

  void wrap_ends(const models::Model& model) {
    Module* embedding = model.backbone->embedding;
    Module* norm = model.backbone->final_norm;
    Module* head = predicts_tokens(job_.task) ? model.head->last : nullptr;
    const bool tied = head != nullptr && &head->weight() == &embedding->weight();
    if (!tied) wrap_modules({embedding}, true);
    if (Member* tail = wrap_modules({norm, tied ? embedding : nullptr, head}, false)) {
      tail->first = tied ? embedding : norm;
    }
  }

  void enter(Member& member) {
    member.unit.finish_gather(overlap_, !member.in_backward);
    member.awaits_reduction |= state().training;
    if (state().in_backward_thread) return;
    if (fsdp_.forward_prefetch && member.next != nullptr) member.next->unit.start_gather();
    if (last_begun_ != nullptr && last_begun_ != &member) last_begun_->next = &member;
    last_begun_ = &member;
  }

  Tensor run_unit(Member& member, const Tensor& x, bool ends_at_input, const Forward& forward) {
    if (state().unwinding) return forward(x);
    enter(member);
    if (state().grad_enabled && hooks_hold_inputs(member)) held_.push_back(detach(x));
    const Tensor result = forward(ends_at_input ? marked(x, 2 * member.number) : x);
    if (member.reshards_after_forward && !member.in_backward) member.unit.reshard();
    if (!state().in_backward_thread && last_ended_ != &member)
      member.previous = std::exchange(last_ended_, &member);
    return marked(result, 2 * member.number + 1);
  }

  void reached(Node& mark) {
    Member& member = members_[mark.arguments[0] / 2];
    if (mark.arguments[0] % 2 == 1) return before_backward(member);
    if (hooks_hold_inputs(member)) held_.push_back(mark.grad());
    // A unit that was gathered ahead made its views before the last unit ran, so autograd joins its
    // gradients only after that unit's backward too.
    const bool is_late = fsdp_.forward_prefetch && member.unit.is_trainable() &&
                         job_.checkpointing != Checkpointing::Reentrant;
    if (Member* due = is_late ? std::exchange(late_, &member) : &member) after_backward(*due);
  }

  // FSDP1 learns that a frozen unit's backward is over from a hook on its input. Inside a reentrant
  // checkpoint that input is a leaf, which the hook keeps alive with its gradient.
  bool hooks_hold_inputs(const Member& member) const {
    return fsdp_.version == 1 && !member.unit.is_trainable() &&
           job_.checkpointing == Checkpointing::Reentrant &&
           job_.transformers < transformers_since::kCheckpointsInsideBlocks && state().training;
  }

  void prefetch(const Member& member, Fsdp::Prefetch now) const {
    Member* target = member.previous;
    if (fsdp_.backward_prefetch == now && target != nullptr && target->awaits_reduction)
      target->unit.start_gather();
  }

  void before_backward(Member& member) {
    if (std::exchange(member.in_backward, true)) return;
    member.awaits_reduction = true;
    member.unit.finish_gather(overlap_, false);
    prefetch(member, Fsdp::Prefetch::Before);
  }

  void after_backward(Member& member) {
    member.in_backward = member.awaits_reduction = false;
    member.unit.collect_gradients();
    if (frees_in_backward()) member.unit.reshard();
    prefetch(member, Fsdp::Prefetch::After);
    if (syncs()) member.unit.reduce(overlap_);
  }

  const Job& job_;
  const Fsdp& fsdp_;
  Scoped<std::function<void(Node&)>> hook_;
  std::unordered_set<const Parameter*> taken_;
  std::deque<Member> members_;
  std::vector<Member*> by_module_;
  Member* root_ = nullptr;
  Member* last_begun_ = nullptr;
  Member* last_ended_ = nullptr;
  Member* late_ = nullptr;
  Overlap overlap_;
  std::vector<Tensor> held_;
  std::optional<Updater> updater_;
};

}  // namespace

std::unique_ptr<Engine> make_fsdp(models::Model& model, const Fsdp& fsdp) {
  return std::make_unique<FsdpEngine>(model, fsdp);
}

}  // namespace dryfit::training
