// DeepSpeed's ZeRO stages 1 and 2, from runtime/zero/stage_1_and_2.py.
//
// Each optimizer group is flattened, and cut into equal partitions without regard to the tensors in
// it. A rank holds the whole gradient of every tensor that touches its partition, so ranks differ.

#include <algorithm>
#include <map>

#include "job/releases.h"
#include "sim/ops.h"
#include "sim/pinned.h"
#include "training/engine.h"
#include "training/master.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Parameter;

// A trainable tensor's place in its group.
struct Slot {
  Parameter* parameter;
  std::size_t group;
  std::int64_t start;
  std::int64_t size;
  std::int64_t owned = 0;  // elements in this rank's partition
  Tensor sum;              // of this step's micro-batches
};

struct Group {
  std::int64_t partition = 0;
  std::unique_ptr<Master> master;  // absent where it is on the host
};

class ZeroEngine final : public Engine {
 public:
  ZeroEngine(models::Model& model, const Zero& zero)
      : job_(model.parts.job),
        zero_(zero),
        partitions_(zero.stage == 0 ? 1 : job_.parallel.zero_ranks()),
        sent_(zero.communication_dtype.value_or(job_.dtype)),
        stream_(zero.overlap ? 1 : 0),
        contiguous_(zero.contiguous_gradients || zero.offload_optimizer),
        reduces_at_once_(zero.stage == 2 || zero.overlap),
        hook_(state().on_gradient, [this](Node& leaf) { arrived(slots_[leaf.arguments[0]]); }) {
    const Parameters weights = weights_of(model.parts.modules);
    cast_for_deepspeed(job_, weights);
    move_to_device(model.parts.modules);
    lay_out(optimizer_groups(job_, zero, weights));
    own(job_.parallel.rank.value_or(fullest_rank()) % partitions_);
    for (std::size_t group = 0; group < groups_.size(); ++group) flatten(group);
    for (std::size_t i = 0; i < slots_.size(); ++i) watch_gradient(*slots_[i].parameter, i);
    if (zero.offload_optimizer) {
      const auto largest = std::ranges::max_element(slots_, {}, &Slot::size);
      staging_ = gradients("offload buffer", largest == slots_.end() ? 0 : largest->size);
      offloaded = held_on_host();
    }
  }

  void begin_backward() override {
    if (zero_.deepspeed < deepspeed_since::kBucketsAtFirstGradient) make_buckets();
  }

  void end_backward() override {
    if (!reduces()) return;
    for (Slot& slot : slots_) {
      if (!reduces_at_once_ && grad(slot)) add_to_bucket(slot);
    }
    reduce_bucket();
    drop_reduced();
    for (Slot& slot : slots_) {
      if (slot.owned == 0 || slot.sum || zero_.offload_optimizer || zero_.fp32_gradients) continue;
      slot.sum = grad(slot) ? grad(slot) : gradients("unused gradient", slot.size);
    }
    buckets_ = {};
    partition_gradients_.reset();
    for (const Slot& slot : slots_) grad(slot).reset();
  }

  void step() override {
    const Scoped phase(state().phase, Phase::Optimizer);
    for (const Slot& slot : slots_) {
      if (!zero_.offload_optimizer || zero_.fp32_gradients) measure_in_fp64(slot.owned);
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) step_group(group);
  }

  Bytes paged_bytes() const override {
    Bytes bytes = 0;
    for (const Group& group : groups_) bytes += group.master ? group.master->paged_bytes() : 0;
    return bytes;
  }

 private:
  bool reduces() const { return zero_.stage == 2 || last_micro_batch; }
  static Tensor& grad(const Slot& slot) { return grad_of(slot.parameter->tensor); }

  Tensor gradients(const char* name, std::int64_t elements, StreamId stream = 0) const {
    return flat_buffer(name, Category::Gradients, elements, job_.dtype, stream);
  }

  void lay_out(const std::vector<Parameters>& groups) {
    for (const Parameters& members : groups) {
      std::int64_t end = 0;
      for (Parameter* parameter : members) {
        slots_.push_back({parameter, groups_.size(), end, parameter->shape.numel()});
        end += slots_.back().size;
      }
      groups_.push_back({round_up(end, 2 * partitions_) / partitions_});
    }
    fp32_sums_.resize(groups_.size());
  }

  std::int64_t owned_by(std::int64_t rank, const Slot& slot) const {
    const std::int64_t partition = groups_[slot.group].partition;
    const std::int64_t end = std::min(slot.start + slot.size, (rank + 1) * partition);
    return std::max<std::int64_t>(end - std::max(slot.start, rank * partition), 0);
  }

  // By the gradients that it holds, and the fp64 copy of the largest piece of them.
  std::int64_t fullest_rank() const {
    std::map<std::int64_t, std::pair<Bytes, Bytes>> loads = {{0, {}}};
    for (const Slot& slot : slots_) {
      if (slot.group > 0) break;
      const std::int64_t first = slot.start / groups_[0].partition;
      const std::int64_t last = (slot.start + slot.size - 1) / groups_[0].partition;
      // The ranks in the middle of a tensor are all alike.
      for (std::int64_t rank = first; rank <= last;
           rank = rank == first ? rank + 1 : std::max(rank + 1, last)) {
        auto& [whole, piece] = loads[rank];
        whole += slot.size * size_of(job_.dtype);
        piece = std::max(piece, owned_by(rank, slot) * size_of(DType::Float64));
      }
    }
    return std::ranges::max_element(
               loads, {}, [](const auto& load) { return load.second.first + load.second.second; })
        ->first;
  }

  void own(std::int64_t rank) {
    for (Slot& slot : slots_) slot.owned = owned_by(rank, slot);
  }

  // The flat copy is built on the host. From 0.19 it is built on the device if there is room for
  // both, which is then no part of what the job needs.
  void flatten(std::size_t group) {
    const std::int64_t partition = groups_[group].partition;
    for (const Slot& slot : slots_) {
      if (slot.group == group)
        slot.parameter->tensor = placeholder(slot.parameter->shape, job_.dtype);
    }
    state().empty_cache();
    weights_.push_back(
        flat_buffer("flat weights", Category::Weights, partition * partitions_, job_.dtype));

    const auto label = labelled(Category::OptimizerState);
    const Tensor copy = empty("master weights", Shape{partition}, job_.dtype);
    if (!zero_.offload_optimizer)
      groups_[group].master = std::make_unique<Master>(job_, to(copy, DType::Float32));
  }

  // With offload_optimizer. pin_memory covers all but the optimizer's own moments.
  Bytes held_on_host() const {
    const Version release = zero_.deepspeed;
    const auto buffer = [&](std::int64_t elements, DType dtype, bool pinnable = true) {
      return size_on_host(elements * size_of(dtype), zero_.pins_optimizer && pinnable);
    };
    const bool sums = job_.accumulation > 1;
    const bool sums_flat = release >= deepspeed_since::kSumsPartitionOnHost;
    Bytes bytes = buffer(staging_.numel(), job_.dtype);
    for (const Group& group : groups_) {
      const std::int64_t partition = group.partition;
      const Bytes master =
          buffer(partition, DType::Float32, release >= deepspeed_since::kPinsZero2Master);
      const Bytes gradient = buffer(partition, DType::Float32);
      bytes += master + gradient + partition * host_state_bytes(job_);
      if (release >= deepspeed_since::kStagesOffloadOnHost) bytes += buffer(partition, job_.dtype);
      if (sums && sums_flat && zero_.stage == 2) bytes += buffer(partition, job_.dtype);
    }
    for (const Slot& slot : slots_) {
      if (sums && !sums_flat && slot.owned > 0) bytes += buffer(slot.size, job_.dtype);
    }
    return bytes;
  }

  void make_buckets() {
    if (!contiguous_ || buckets_[0]) return;
    for (int i = 0; i < (zero_.overlap ? 2 : 1); ++i) {
      buckets_.at(i) =
          flat_buffer("ZeRO bucket", Category::Communication, zero_.reduce_bucket, job_.dtype);
    }
  }

  void arrived(Slot& slot) {
    make_buckets();
    if (reduces() && reduces_at_once_ && grad(slot)) add_to_bucket(slot);
  }

  void add_to_bucket(Slot& slot) {
    if (waiting_elements_ + slot.size > zero_.reduce_bucket) reduce_bucket();
    if (contiguous_ && slot.size <= zero_.reduce_bucket)
      grad(slot) = placeholder(slot.parameter->shape, job_.dtype);
    waiting_.push_back(&slot);
    waiting_elements_ += slot.size;
  }

  // Whether all that is waiting is one slice, which needs no flat copy.
  bool is_one_slice() const {
    if (!contiguous_) return waiting_.size() == 1;
    const Slot& first = *waiting_.front();
    const std::int64_t rank = first.start / groups_[first.group].partition;
    return std::ranges::all_of(
        waiting_, [&](const Slot* slot) { return owned_by(rank, *slot) == slot->size; });
  }

  void reduce_bucket() {
    if (waiting_.empty()) return;
    drop_reduced();
    const bool flattens = !contiguous_ || (zero_.reduce_scatter &&
                                           zero_.deepspeed >= deepspeed_since::kReducesAcrossRanks);
    all_reduce(flattens);
    for (Slot* slot : waiting_) settle(*slot);
    waiting_.clear();
    waiting_elements_ = 0;
  }

  // allreduce_bucket. A tensor larger than the bucket is reduced a few partitions at a time.
  void all_reduce(bool flattens) const {
    const std::int64_t partition = groups_[waiting_.front()->group].partition;
    const std::int64_t most = (zero_.reduce_bucket / partition + 1) * partition;
    const bool sliced = flattens && contiguous_ && waiting_elements_ > zero_.reduce_bucket;
    const bool aligned = sliced && most == partition && waiting_.front()->start % partition == 0;
    const std::int64_t elements =
        sliced ? std::min(waiting_elements_, aligned ? most : most + partition) : waiting_elements_;
    const bool copies = flattens && !aligned && !is_one_slice();
    const Tensor flat = flat_buffer("ZeRO bucket", Category::Communication, copies ? elements : 0,
                                    job_.dtype, stream_);
    if (sent_ != job_.dtype)
      flat_buffer("ZeRO bucket", Category::Communication, elements, sent_, stream_);
  }

  // Keeps a reduced gradient if it is this rank's, and else lets it go.
  void settle(Slot& slot) {
    if (slot.owned == 0) {
      if (zero_.stage < 2) return;
      return zero_.overlap && !contiguous_ ? reduced_.push_back(&slot) : grad(slot).reset();
    }
    if (zero_.fp32_gradients) {
      Tensor& sum = fp32_sums_[slot.group];
      if (!sum)
        sum = flat_buffer("gradient partition", Category::Gradients, groups_[slot.group].partition,
                          DType::Float32, stream_);
    } else if (zero_.offload_optimizer) {
      if (!last_micro_batch) return;
      measure_in_fp64(slot.owned, stream_);
      if (is_half(job_.dtype))
        flat_buffer("fp32 gradient", Category::Temporaries, slot.owned, DType::Float32, stream_);
      grad(slot).reset();
    } else if (contiguous_) {
      if (!partition_gradients_)
        partition_gradients_ = gradients("gradient partition", touched_elements(), stream_);
      grad(slot) = alias(partition_gradients_, contiguous_layout(slot.parameter->shape));
    }
  }

  std::int64_t touched_elements() const {
    std::int64_t elements = 0;
    for (const Slot& slot : slots_) elements += slot.owned > 0 ? slot.size : 0;
    return elements;
  }

  void drop_reduced() {
    for (const Slot* slot : std::exchange(reduced_, {})) grad(*slot).reset();
  }

  void step_group(std::size_t place) {
    const Group& group = groups_[place];
    Tensor gradient = std::move(fp32_sums_[place]);
    if (!group.master) {
      if (zero_.deepspeed < deepspeed_since::kStagesOffloadOnHost) {
        flat_buffer("updated weights", Category::Temporaries, group.partition, DType::Float32);
      }
      return;
    }
    if (!gradient) {
      const auto is_piece = [&](const Slot& slot) { return slot.group == place && slot.owned > 0; };
      const auto first = std::ranges::find_if(slots_, is_piece);
      const bool lone = first != slots_.end() && first->owned == group.partition;
      const Tensor flat = lone ? first->sum : gradients("flat gradient", group.partition);
      gradient = is_half(job_.dtype) ? flat_buffer("fp32 gradient", Category::Gradients,
                                                   group.partition, DType::Float32)
                                     : flat;
    }
    for (Slot& slot : slots_) {
      if (slot.group == place) slot.sum.reset();
    }
    group.master->step(std::move(gradient));
  }

  const Job& job_;
  const Zero& zero_;
  std::int64_t partitions_;
  DType sent_;
  StreamId stream_;
  bool contiguous_;
  bool reduces_at_once_;  // as gradients arrive, not when backward has ended
  Scoped<std::function<void(Node&)>> hook_;

  std::vector<Slot> slots_;
  std::vector<Group> groups_;
  std::vector<Tensor> weights_;
  std::vector<Tensor> fp32_sums_;
  Tensor staging_;
  std::array<Tensor, 2> buckets_;
  Tensor partition_gradients_;
  std::vector<Slot*> waiting_;
  std::int64_t waiting_elements_ = 0;
  std::vector<const Slot*> reduced_;  // other ranks' gradients, which overlap frees a bucket late
};

}  // namespace

std::unique_ptr<Engine> make_zero(models::Model& model, const Zero& zero) {
  return std::make_unique<ZeroEngine>(model, zero);
}

}  // namespace dryfit::training
