// fully_shard, from _fsdp_state.py and _fsdp_param_group.py in torch/distributed/fsdp/_fully_shard.

#include "sim/ops.h"
#include "training/fsdp_schedule.h"

namespace dryfit::training {
namespace {

using namespace sim;

struct ParamGroup : Wrapped {
  enum class State : std::uint8_t { Idle, Forward, PreBackward, PostBackward };

  State state = State::Idle;
  std::vector<const models::Module*> to_run;  // before its forward is over
  std::vector<std::size_t> ended;             // its places in the order of forward passes
};

class Fsdp2Schedule final : public FsdpSchedule {
  using State = ParamGroup::State;

 public:
  Fsdp2Schedule(const Job& job, const std::vector<Wrapped>& units) : cast_(fsdp_cast(job)) {
    for (const Wrapped& wrapped : units) {
      ParamGroup& group = groups_.emplace_back(ParamGroup{wrapped});
      if (wrapped.modules.empty()) root_ = &group;
      for (models::Module* module : wrapped.modules) {
        module->add_hook(
            {models::Hook::Level::Registered,
             [this, &group](const models::Call& call) { return around(group, call); }});
      }
    }
  }

  void begin_forward() override {
    if (root_ != nullptr) pre_forward(*root_);
  }

  // A group of which some module did not run ends with the model.
  void end_forward() override {
    at_output_.clear();
    if (root_ != nullptr) at_output_.push_back(root_);
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      if (!std::exchange(group->to_run, {}).empty()) at_output_.push_back(&*group);
    }
    for (ParamGroup* group : at_output_) post_forward(*group);
    overlap_.all_gather.reset();
  }

  void begin_backward(bool syncs) override {
    syncs_ = syncs;
    for (ParamGroup* group : at_output_) pre_backward(*group);
  }

  void end_backward() override {
    for (ParamGroup& group : groups_) {
      if (group.state != State::PostBackward) post_backward(group);
      group.state = State::Idle;
    }
    overlap_ = {};
    ended_.clear();
    for (ParamGroup& group : groups_) {
      group.ended.clear();
      group.unit->reshard();
      group.unit->end_backward(syncs_);
    }
  }

 private:
  // Accelerate's MixedPrecisionPolicy casts what goes into a unit and what comes out.
  Tensors cast(Tensors tensors) const {
    for (Tensor& tensor : tensors) {
      if (cast_ && tensor && is_differentiable(tensor.dtype())) tensor = to(tensor, *cast_);
    }
    return tensors;
  }

  Tensors around(ParamGroup& group, const models::Call& call) {
    if (state().unwinding) return call.proceed();
    Tensors inputs = cast(call.inputs);
    if (group.state == State::PreBackward) {
      group.unit->finish_gather(overlap_, false);
      return cast(call.proceed(inputs));
    }
    if (group.to_run.empty()) group.to_run.assign(group.modules.begin(), group.modules.end());
    const bool enters = group.state != State::Forward;
    pre_forward(group);
    if (enters) mark(inputs, [this, &group](Node&) { post_backward(group); });
    Tensors outputs = call.proceed(inputs);
    if (std::erase(group.to_run, &call.module) > 0 && group.to_run.empty()) {
      post_forward(group);
      for (const Tensor& output : outputs) {
        if (output.requires_grad()) on_gradient_of(output, [this, &group] { pre_backward(group); });
      }
    }
    return cast(std::move(outputs));
  }

  void pre_forward(ParamGroup& group) {
    group.state = State::Forward;
    group.unit->finish_gather(overlap_, true);
  }

  void post_forward(ParamGroup& group) {
    group.state = State::Idle;
    if (state().in_backward_thread) return;
    if (group.reshards_after_forward) group.unit->reshard();
    if (!state().training) return;
    group.ended.push_back(ended_.size());
    ended_.push_back(&group);
  }

  void pre_backward(ParamGroup& group) {
    if (std::exchange(group.state, State::PreBackward) == State::PreBackward) return;
    group.unit->finish_gather(overlap_, false);
    if (group.ended.empty()) return;
    const std::size_t place = group.ended.back();
    group.ended.pop_back();
    if (place > 0) ended_[place - 1]->unit->start_gather();
  }

  void post_backward(ParamGroup& group) {
    group.state = State::PostBackward;
    group.unit->reshard();
    syncs_ ? group.unit->reduce_each(overlap_) : group.unit->accumulate_each();
  }

  std::optional<DType> cast_;
  std::deque<ParamGroup> groups_;
  ParamGroup* root_ = nullptr;
  std::vector<ParamGroup*> ended_;
  std::vector<ParamGroup*> at_output_;  // whose backward begins with the model's
  Overlap overlap_;
  bool syncs_ = true;
};

}  // namespace

std::unique_ptr<FsdpSchedule> schedule_fsdp2(const Job& job, const std::vector<Wrapped>& units) {
  return std::make_unique<Fsdp2Schedule>(job, units);
}

}  // namespace dryfit::training
