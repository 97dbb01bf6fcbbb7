// OffloadActivations, from trl/models/activation_offloading.py.
//
// A saved tensor is copied to the host, and stays on the device until five more have been saved.
// One that is saved again in that time stays until backward needs it. In backward the copies come
// back on a stream of their own, and each lasts until the next node that fetches one has run.

#include "training/activation_offloading.h"

#include <algorithm>
#include <map>

#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;

class TrlOffloading final : public SavedTensorHooks {
 public:
  explicit TrlOffloading(bool restarts)
      : installed_(state().saved_tensor_hooks, this), restarts_(restarts) {}

  bool pack(Tensor& tensor) override {
    if (paused || !tensor) return false;
    if (restarts_ && tracker_.empty()) own_pass_ = 0;
    const Id id = ++last_id_;
    if (tensor->storage == kNoStorage) return false;
    Saved saved = {.id = id, .address = address_of(tensor)};
    if (owners_.contains(saved.address)) {
      saved.kept = detach(tensor);
    } else if (bytes_of(tensor) < kSmallestSent || label_of(tensor).category == Category::Weights) {
      return false;
    } else {
      send(tensor, saved);
    }
    owners_[saved.address] = id;
    const bool requires_grad = tensor.requires_grad();
    tensor = placeholder(tensor.shape(), tensor.dtype());
    tensor->requires_grad = requires_grad;
    saved.stand_in = tensor;
    tracker_.emplace(tensor.get(), std::move(saved));
    return true;
  }

  void unpack(Tensor& stand_in) override {
    if (own_pass_ == 0) own_pass_ = running_.size();
    const auto found = tracker_.extract(stand_in.get());
    const Saved& saved = found.mapped();
    stand_in = saved.kept ? saved.kept : fetch(saved);
    release(saved.id, saved.address);
  }

  void begin_backward() override { running_.emplace_back(); }

  // The hook that unpack_tensor_with_streams gives a node.
  void after_node() override {
    const RunningNode node = std::exchange(running_.back(), {});
    if (!node.fetches) return;
    for (const Id id : node.copies) {
      const auto copy = copies_.find(id);
      if (copy != copies_.end() && state().is_shared(copy->second->storage)) copies_.erase(copy);
    }
    drop_stash_up_to(last_id_);
    for (const Id id : node.earlier_copies) copies_.erase(id);
  }

  void end_backward() override {
    running_.pop_back();
    if (!running_.empty()) return;
    copies_.clear();
    stash_.clear();
    tracker_.clear();
    owners_.clear();
  }

  bool paused = false;

 private:
  using Id = std::int64_t;
  // No tensor knows its offset, so the parts of a storage are told apart by their handles.
  using Address = std::pair<TensorId, const TensorData*>;

  static constexpr Bytes kSmallestSent = 1024;
  static constexpr Id kStashSize = 5;
  static constexpr StreamId kCopyStream = 7;

  struct Saved {
    Id id = 0;
    Address address;
    Tensor stand_in;
    Tensor kept;  // where it was not sent
    Layout layout;
    Shape sent;
  };
  struct Stashed {
    Tensor tensor;
    Address address;
  };
  struct RunningNode {
    bool fetches = false;
    std::vector<Id> copies;
    std::vector<Id> earlier_copies;
  };

  static const TensorLabel& label_of(const Tensor& tensor) {
    return state().trace.tensors[tensor->storage];
  }
  static Bytes bytes_of(const Tensor& tensor) { return tensor.numel() * size_of(tensor.dtype()); }
  static bool is_part(const Tensor& tensor) {
    return !may_overlap(tensor.layout()) && bytes_of(tensor) < label_of(tensor).bytes;
  }
  static Address address_of(const Tensor& tensor) {
    return {tensor->storage, is_part(tensor) ? tensor.get() : nullptr};
  }
  static Bytes host_block(const Shape& shape, DType dtype) {
    return pinned_size(shape.numel() * size_of(dtype));
  }

  // A part is cloned first. Of an expanded tensor, the whole storage goes.
  void send(const Tensor& tensor, Saved& saved) {
    const Tensor sent = is_part(tensor) ? pointwise("clone", tensor) : detach(tensor);
    drop_stash_up_to(saved.id - kStashSize);
    saved.layout = sent.layout();
    saved.sent = may_overlap(sent.layout()) ? Shape{label_of(sent).bytes / size_of(sent.dtype())}
                                            : sent.shape();
    stash_[saved.id] = {sent, saved.address};

    Simulation& simulation = state();
    const auto repeated = [&](Bytes once) {
      return static_cast<Bytes>(static_cast<double>(once) * simulation.repeats);
    };
    simulation.offloaded += repeated(label_of(sent).bytes);
    const Bytes block = host_block(saved.sent, sent.dtype());
    if (free_host_blocks_[block] > 0) {
      --free_host_blocks_[block];
    } else {
      simulation.pinned += repeated(block);
    }
  }

  Tensor fetch(const Saved& saved) {
    const DType dtype = saved.stand_in.dtype();
    ++free_host_blocks_[host_block(saved.sent, dtype)];
    RunningNode& node = running_.back();
    // A reentrant checkpoint's own nodes leave their copies to the next node outside it.
    if (!std::exchange(node.fetches, true) && running_.size() == own_pass_) {
      for (const auto& copy : copies_) node.earlier_copies.push_back(copy.first);
    }
    if (const auto stashed = stash_.find(saved.id); stashed != stash_.end())
      return detach(stashed->second.tensor);
    const auto stream = on_stream(kCopyStream);
    node.copies.push_back(saved.id);
    const Tensor& copy = copies_[saved.id] = empty("copy from the host", saved.sent, dtype);
    return alias(copy, saved.layout);
  }

  void release(Id id, const Address& address) {
    if (const auto owner = owners_.find(address); owner != owners_.end() && owner->second == id)
      owners_.erase(owner);
  }

  void drop_stash_up_to(Id last) {
    while (!stash_.empty() && stash_.begin()->first <= last) {
      release(stash_.begin()->first, stash_.begin()->second.address);
      stash_.erase(stash_.begin());
    }
  }

  Scoped<SavedTensorHooks*> installed_;
  bool restarts_;  // once nothing is left to unpack, as Axolotl's release of TRL does
  Id last_id_ = 0;
  std::size_t own_pass_ = 1;  // curr_graph_id, as a depth in `running_`; 0 until it is chosen
  std::map<const TensorData*, Saved> tracker_;  // by stand-in
  std::map<Address, Id> owners_;
  std::map<Id, Stashed> stash_;
  std::map<Id, Tensor> copies_;
  std::vector<RunningNode> running_;  // one for each backward pass, the innermost last
  std::map<Bytes, std::int64_t> free_host_blocks_;
};

// A fused or chunked loss reads the head's weight with no call that a hook could see.
bool calls_its_head(const Job& job) {
  return job.objective.method == Method::Sft ? job.loss == Loss::Whole
                                             : job.objective.log_probs != LogProbs::Tiled;
}

}  // namespace

std::unique_ptr<SavedTensorHooks> offload_activations(models::Model& model) {
  const Job& job = model.parts.job;
  if (!job.kernels.activation_offloading) return nullptr;
  auto hooks = std::make_unique<TrlOffloading>(job.framework != Framework::Trl);
  models::Module* head = model.parts.modules.root().child("lm_head");
  if (head != nullptr && calls_its_head(job)) {
    head->add_hook(
        {models::Hook::Level::Registered, [&paused = hooks->paused](const models::Call& call) {
           const Scoped pause(paused, true);
           return call.proceed();
         }});
  }
  return hooks;
}

}  // namespace dryfit::training
