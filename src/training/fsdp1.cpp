// FullyShardedDataParallel, from torch/distributed/fsdp/_runtime_utils.py.

#include "job/releases.h"
#include "training/fsdp_schedule.h"

namespace dryfit::training {
namespace {

using namespace sim;

struct Handle : Wrapped {
  bool in_backward = false;
  bool prefetched = false;
  bool needs_forward_unshard = false;
  bool needs_backward_unshard = false;
  bool ran_pre_backward = false;
  bool watches_inputs = false;
  int inputs_left = 0;
  std::optional<std::size_t> begun;  // its places in the two orders
  std::optional<std::size_t> ended;
};

class Fsdp1Schedule final : public FsdpSchedule {
 public:
  Fsdp1Schedule(const Job& job, const Fsdp& fsdp, const std::vector<Wrapped>& units)
      : job_(job), fsdp_(fsdp), hook_(state().on_gradient, [this](Node& leaf) {
          post_backward(handles_[leaf.arguments[0]]);
        }) {
    for (const Wrapped& wrapped : units) {
      wrapped.unit->watch_flat_gradient(handles_.size());
      Handle& handle = handles_.emplace_back(Handle{wrapped});
      if (wrapped.modules.empty()) {
        root_ = &handle;
        continue;
      }
      wrapped.modules.front()->add_hook(
          {models::Hook::Level::Wrapper,
           [this, &handle](const models::Call& call) { return around(handle, call); }});
    }
  }

  void begin_forward() override {
    if (fsdp_.forward_prefetch) {
      for (Handle& handle : handles_) {
        handle.needs_forward_unshard = true;
        handle.prefetched = false;
      }
    }
    if (root_ != nullptr) pre_forward(*root_);
  }

  void end_forward() override {
    if (root_ != nullptr) post_forward(*root_, {});
  }

  void begin_backward(bool syncs) override {
    syncs_ = syncs;
    if (root_ != nullptr) pre_backward(*root_);
  }

  void end_backward() override {
    first_pass_ = false;
    ended_.clear();
    held_.clear();
    for (Handle& handle : handles_) {
      reshard(handle, frees_in_backward());
      handle.unit->end_backward(syncs_);
      handle.in_backward = handle.needs_backward_unshard = false;
      handle.ran_pre_backward = handle.watches_inputs = false;
      handle.ended.reset();
    }
  }

 private:
  bool frees_in_backward() const { return syncs_ || fsdp_.reshard_after_forward; }

  static void reshard(Handle& handle, bool frees) {
    if (frees) handle.unit->reshard();
    handle.prefetched = false;
  }

  static void unshard_for_forward(const Handle& handle) {
    handle.unit->start_gather();
    handle.unit->make_views();
  }

  Tensors around(Handle& handle, const models::Call& call) {
    if (state().unwinding || handle.in_backward) return call.proceed();
    pre_forward(handle);
    if (state().grad_enabled && !handle.unit->is_trainable()) watch_inputs(handle, call.inputs);
    Tensors outputs = call.proceed();
    if (!state().unwinding) post_forward(handle, outputs);
    return outputs;
  }

  void pre_forward(Handle& handle) {
    if (first_pass_ && !handle.begun) {
      handle.begun = begun_.size();
      begun_.push_back(&handle);
    }
    if (!handle.prefetched) unshard_for_forward(handle);
    handle.needs_forward_unshard = false;
    if (!fsdp_.forward_prefetch || !handle.begun || *handle.begun + 1 >= begun_.size()) return;
    Handle& next = *begun_[*handle.begun + 1];
    if (next.needs_forward_unshard && !std::exchange(next.prefetched, true))
      unshard_for_forward(next);
  }

  // A frozen unit learns that its backward is over from hooks on its inputs. These come after the
  // hooks of the unit that made them.
  void watch_inputs(Handle& handle, const Tensors& inputs) {
    if (std::exchange(handle.watches_inputs, true)) return;
    // Inside a reentrant checkpoint an input is a leaf, which its hook keeps alive with a gradient.
    const bool holds = job_.checkpointing == Checkpointing::Reentrant &&
                       job_.transformers < transformers_since::kCheckpointsInsideBlocks;
    handle.inputs_left = 0;
    for (const Tensor& input : inputs) {
      if (!input.requires_grad()) continue;
      ++handle.inputs_left;
      if (holds) held_.push_back(detach(input));
      on_gradient_of(input, [this, &handle, holds, node = input->producer, output = input->output] {
        if (holds) held_.push_back(node->grad(output));
        if (--handle.inputs_left == 0) reshard_after_backward(handle);
      });
    }
  }

  void post_forward(Handle& handle, const Tensors& outputs) {
    if (!handle.ended) handle.ended = ended_.size();
    ended_.push_back(&handle);
    reshard(handle, handle.reshards_after_forward);
    if (!state().grad_enabled) return;
    handle.ran_pre_backward = false;
    handle.needs_backward_unshard = &handle == root_;
    for (const Tensor& output : outputs) {
      if (!output.requires_grad()) continue;
      handle.needs_backward_unshard = true;
      on_gradient_of(output, [this, &handle] { pre_backward(handle); });
    }
  }

  void prefetch_backward(const Handle& handle, Fsdp::Prefetch now) {
    if (fsdp_.backward_prefetch != now || handle.ended.value_or(0) == 0) return;
    Handle& target = *ended_[handle.ended.value_or(0) - 1];
    if (target.needs_backward_unshard && !std::exchange(target.prefetched, true))
      target.unit->start_gather();
  }

  void pre_backward(Handle& handle) {
    if (std::exchange(handle.ran_pre_backward, true)) return;
    handle.in_backward = true;
    if (std::exchange(handle.needs_backward_unshard, false)) handle.unit->start_gather();
    prefetch_backward(handle, Fsdp::Prefetch::Before);
  }

  void reshard_after_backward(Handle& handle) {
    handle.in_backward = false;
    reshard(handle, frees_in_backward());
    prefetch_backward(handle, Fsdp::Prefetch::After);
  }

  void post_backward(Handle& handle) {
    if (!handle.unit->has_flat_gradient()) return;
    reshard_after_backward(handle);
    if (syncs_) handle.unit->reduce_flat();
  }

  const Job& job_;
  const Fsdp& fsdp_;
  Scoped<std::function<void(Node&)>> hook_;
  std::deque<Handle> handles_;
  Handle* root_ = nullptr;
  std::vector<Handle*> begun_;  // in the first pass
  std::vector<Handle*> ended_;  // since the last backward
  Tensors held_;
  bool first_pass_ = true;
  bool syncs_ = true;
};

}  // namespace

std::unique_ptr<FsdpSchedule> schedule_fsdp1(const Job& job, const Fsdp& fsdp,
                                             const std::vector<Wrapped>& units) {
  return std::make_unique<Fsdp1Schedule>(job, fsdp, units);
}

}  // namespace dryfit::training
