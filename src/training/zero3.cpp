// DeepSpeed's ZeRO stage 3, from runtime/zero/stage3.py. Every tensor is cut into equal shards.

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "job/releases.h"
#include "sim/ops.h"
#include "sim/pinned.h"
#include "training/engine.h"
#include "training/master.h"
#include "training/zero3_hooks.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Parameter;

// What the optimizer takes at a time.
struct SubGroup {
  std::int64_t elements = 0;
  int tensors = 0;
  DType dtype = DType::Float32;
  std::unique_ptr<Master> master;
};

// A model that was sharded as it loaded is not cast again, so its adapters stay as PEFT made them.
Parameters as_loaded(const Job& job, Parameters weights) {
  Parameters cast = weights;
  if (job.quantisation == Quantisation::None)
    std::erase_if(cast, [](const Parameter* weight) { return weight->is_adapter; });
  cast_for_deepspeed(job, cast);
  return weights;
}

class Zero3Engine final : public Engine {
 public:
  Zero3Engine(models::Model& model, const Zero& zero)
      : job_(model.parts.job),
        zero_(zero),
        stream_(zero.overlap ? 1 : 0),
        sent_(zero.communication_dtype.value_or(job_.dtype)),
        weights_(as_loaded(job_, weights_of(model.parts.modules))),
        coordinator_(job_, zero, weights_),
        hooks_(model.parts.modules, job_, zero, weights_, coordinator_),
        gradient_hook_(state().on_gradient, [this](Node& leaf) { arrived(leaf.arguments[0]); }) {
    state().replaces_linear = true;
    partition();
    move_to_device(model.parts.modules);
    if (std::ranges::none_of(weights_, &Parameter::trainable)) return;
    start_optimizer();
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i]->trainable) watch_gradient(*weights_[i], i);
    }
  }

  void begin_forward() override { hooks_.begin_forward(); }
  void end_forward() override { hooks_.end_forward(); }
  void begin_backward() override { hooks_.begin_backward(); }

  void suspend_hooks(bool suspended) override { hooks_.suspended = suspended; }
  bool is_recording() const override { return coordinator_.is_recording(); }

  void end_backward() override {
    reduce_bucket();
    if (zero_.offload_optimizer && last_micro_batch) offload_missing_gradients();
    coordinator_.end_backward();
  }

  void step() override {
    const Scoped phase(state().phase, Phase::Optimizer);
    coordinator_.release_all();
    if (!zero_.offload_optimizer) step_on_device();
    coordinator_.gather_persistent();
  }

  Bytes paged_bytes() const override {
    Bytes bytes = 0;
    for (const SubGroup& group : sub_groups_)
      bytes += group.master ? group.master->paged_bytes() : 0;
    return bytes;
  }

 private:
  void step_on_device() {
    for (const Parameter* parameter : weights_) {
      if (parameter->trainable) measure_in_fp64(shard_of(*parameter));
    }
    for (const SubGroup& group : sub_groups_) {
      Tensor gradient = flat_buffer("flat gradient", Category::Gradients,
                                    group.tensors > 1 ? group.elements : 0, summed(group.dtype));
      if (summed(group.dtype) != DType::Float32) {
        gradient =
            flat_buffer("fp32 gradient", Category::Gradients, group.elements, DType::Float32);
      }
      group.master->step(std::move(gradient));
    }
  }

  DType summed(DType dtype) const { return zero_.fp32_gradients ? DType::Float32 : dtype; }
  std::int64_t shard_of(const Parameter& parameter) const {
    return ceil_div(parameter.tensor.numel(), job_.parallel.zero_ranks());
  }

  // zero.Init makes each weight whole on the device for a moment. The trainable shards then move
  // into one buffer.
  void partition() {
    Bytes trainable = 0;
    for (Parameter* parameter : weights_) {
      parameter->move_to_device();
      const std::int64_t shard =
          ceil_div(stored_elements(*parameter, parameter->dtype), job_.parallel.zero_ranks());
      if (zero_.offload_parameters) {
        // A trainable shard moves on to a flat buffer, and its pinned block stays in the cache.
        if (zero_.pins_parameters || !parameter->trainable)
          offloaded += size_on_host(shard * size_of(parameter->dtype), zero_.pins_parameters);
      } else if (parameter->trainable) {
        trainable += shard * size_of(parameter->dtype);
      } else {
        held_.push_back(flat_buffer("weight shard", Category::Weights, shard, parameter->dtype));
      }
      parameter->tensor = placeholder(parameter->tensor.shape(), parameter->tensor.dtype());
    }
    state().empty_cache();
    held_.push_back(flat_buffer("weight shards", Category::Weights, trainable / size_of(job_.dtype),
                                job_.dtype));
  }

  void add_sub_groups(const Parameters& members, DType dtype) {
    SubGroup* open = nullptr;
    for (const Parameter* parameter : members) {
      if (parameter->dtype != dtype) continue;
      if (open == nullptr || open->elements >= zero_.sub_group)
        open = &sub_groups_.emplace_back(SubGroup{.dtype = dtype});
      open->elements += shard_of(*parameter);
      ++open->tensors;
    }
  }

  void start_optimizer() {
    for (const Parameters& members : optimizer_groups(job_, zero_, weights_)) {
      for (const DType dtype : std::set{job_.dtype, DType::Float32}) add_sub_groups(members, dtype);
      if (zero_.offload_parameters) offloaded += flat_weights_on_host(members);
    }
    if (zero_.offload_optimizer) {
      offloaded += optimizer_on_host();
    } else if (zero_.offload_parameters && !sub_groups_.empty()) {
      // On its way to the device as the master, a sub-group is cast on the host.
      offloaded += std::ranges::max_element(sub_groups_, {}, &SubGroup::elements)->elements *
                   size_of(DType::Float32);
    }
    std::map<DType, std::int64_t> sums;
    std::int64_t kept_in_fp32 = 0;
    for (SubGroup& group : sub_groups_) {
      if (group.dtype != job_.dtype && group.dtype != sent_)
        kept_in_fp32 += group.elements * job_.parallel.zero_ranks();
      if (zero_.offload_optimizer) continue;
      group.master = std::make_unique<Master>(job_, make_master(group));
      sums[summed(group.dtype)] += group.elements;
    }
    if (zero_.contiguous_gradients) {
      held_.push_back(
          flat_buffer("ZeRO bucket", Category::Communication, zero_.reduce_bucket, sent_));
      held_.push_back(flat_buffer("ZeRO bucket", Category::Communication,
                                  std::min(zero_.reduce_bucket, kept_in_fp32), DType::Float32));
    }
    for (const auto& [dtype, elements] : sums)
      held_.push_back(flat_buffer("gradient shards", Category::Gradients, elements, dtype));
  }

  // _create_param_groups_fp16_flat_cpu_memory pins it, whatever pin_memory says.
  Bytes flat_weights_on_host(const Parameters& members) const {
    Bytes bytes = 0;
    for (const Parameter* member : members) bytes += shard_of(*member) * size_of(member->dtype);
    return pinned_size(bytes);
  }

  // Each sub-group's master, gradient and moments, and one buffer of each dtype for the sums.
  Bytes optimizer_on_host() const {
    const bool pins = zero_.pins_optimizer;
    const bool pins_master = pins && zero_.deepspeed >= deepspeed_since::kPinsZero3Master;
    Bytes bytes = 0;
    std::map<DType, std::int64_t> sums;
    for (const SubGroup& group : sub_groups_) {
      const Bytes fp32 = group.elements * size_of(DType::Float32);
      bytes += size_on_host(fp32, pins_master) + size_on_host(fp32, pins) +
               group.elements * host_state_bytes(job_);
      sums[summed(group.dtype)] += group.elements;
    }
    for (const auto& [dtype, elements] : sums)
      bytes += size_on_host(elements * size_of(dtype), pins);
    // _cpu_adam_step_and_copy_back sends bf16 weights to the device through two buffers.
    constexpr Bytes kCopyBackBuffer = 128 * kMiB;
    if (pins_master && job_.dtype == DType::BFloat16 && !zero_.offload_parameters)
      bytes += 2 * kCopyBackBuffer;
    return bytes;
  }

  // fp32 shards on the device are their own master.
  Tensor make_master(const SubGroup& group) const {
    if (group.dtype == DType::Float32 && !zero_.offload_parameters)
      return placeholder({group.elements}, DType::Float32);
    const auto label = labelled(Category::OptimizerState);
    return pointwise("master weights", empty("cast", Shape{group.elements}, DType::Float32));
  }

  void arrived(std::size_t place) {
    Tensor& grad = grad_of(weights_[place]->tensor);
    if (!grad) return;
    if (waiting_elements_ + grad.numel() > zero_.reduce_bucket) reduce_bucket();
    if (!grad) return;  // it was waiting already, from another pass through the same block
    waiting_.push_back(place);
    waiting_elements_ += grad.numel();
    if (zero_.contiguous_gradients && waiting_elements_ <= zero_.reduce_bucket)
      grad = placeholder(grad.shape(), grad.dtype());
  }

  void offload_gradient(const Parameter& parameter, Tensor& from_host) const {
    constexpr std::int64_t kNormPiece = 250'000'000;
    const std::int64_t shard = shard_of(parameter);
    from_host =
        flat_buffer("gradient shard", Category::Gradients, shard, summed(parameter.dtype), stream_);
    if (last_micro_batch) measure_in_fp64(std::min(shard, kNormPiece), stream_);
  }

  // _fill_missing_grad_partitions, as for a vision tower that saw no image.
  void offload_missing_gradients() const {
    Tensor from_host;
    for (std::size_t place = 0; place < weights_.size(); ++place) {
      if (weights_[place]->trainable && !has_gradient_[place])
        offload_gradient(*weights_[place], from_host);
    }
  }

  // __avg_scatter_grads. The result holds this rank's shards of what is waiting.
  Tensor scatter_gradients(bool in_place) const {
    const auto buffer = [&](const char* name, bool needed, std::int64_t elements, DType dtype) {
      return flat_buffer(name, Category::Communication, needed ? elements : 0, dtype, stream_);
    };
    const bool in_bucket = zero_.contiguous_gradients && waiting_elements_ <= zero_.reduce_bucket;
    const std::int64_t shards = waiting_elements_ / job_.parallel.zero_ranks();
    const Tensor cast =
        buffer("cast gradients", sent_ != job_.dtype && !in_bucket, waiting_elements_, sent_);
    Tensor reduced =
        in_place ? cast : buffer("reduce-scatter input", true, waiting_elements_, sent_);
    if (job_.parallel.split.ulysses > 1) reduced = buffer("scaled gradient", true, shards, sent_);
    if (summed(job_.dtype) == sent_) return reduced;
    return buffer("cast gradient", true, shards, summed(job_.dtype));
  }

  void reduce_bucket() {
    if (waiting_.empty()) return;
    const bool in_place =
        (waiting_.size() == 1 && waiting_elements_ % job_.parallel.zero_ranks() == 0) ||
        (!zero_.reduce_scatter && zero_.contiguous_gradients &&
         waiting_elements_ <= zero_.reduce_bucket);
    const Tensor reduced = scatter_gradients(in_place);
    Tensor from_host;
    std::ranges::sort(waiting_);
    for (const std::size_t place : waiting_) {
      const Parameter* parameter = weights_[place];
      if (zero_.offload_optimizer) offload_gradient(*parameter, from_host);
      has_gradient_[place] = true;
      grad_of(parameter->tensor).reset();
    }
    waiting_.clear();
    waiting_elements_ = 0;
  }

  const Job& job_;
  const Zero& zero_;
  StreamId stream_;
  DType sent_;
  Parameters weights_;
  Coordinator coordinator_;
  Zero3Hooks hooks_;
  Scoped<std::function<void(Node&)>> gradient_hook_;

  std::vector<Tensor> held_;
  std::deque<SubGroup> sub_groups_;
  std::vector<std::size_t> waiting_;  // places in weights_
  std::int64_t waiting_elements_ = 0;
  std::vector<bool> has_gradient_ = std::vector<bool>(weights_.size());
};

}  // namespace

std::unique_ptr<Engine> make_zero3(models::Model& model, const Zero& zero) {
  return std::make_unique<Zero3Engine>(model, zero);
}

}  // namespace dryfit::training
