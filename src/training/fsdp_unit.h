#pragma once

// The weights that FSDP gathers and reduces together. FSDP1 keeps them as one flat tensor; FSDP2
// shards each along its first dimension, and copies them out of the buffer in which they arrive.

#include <deque>
#include <map>

#include "training/shards.h"

namespace dryfit::training {

// What FSDP2 keeps from one unit until the next has begun.
struct Overlap {
  sim::Tensor all_gather;
  sim::Tensor reduce_scatter;
};

// The param_dtype of the mixed precision policy, if there is one.
inline std::optional<DType> fsdp_cast(const Job& job) {
  return job.parallel.as<Fsdp>()->casts ? job.autocast : std::nullopt;
}

class FsdpUnit {
 public:
  FsdpUnit(const Job& job, const Fsdp& fsdp, Parameters parameters);

  // Moves the weights through the device, and leaves this rank's shards.
  void shard();
  // Accelerate's cast of trainable shards to fp32, which for FSDP1 comes after all are sharded.
  void upcast();
  void add_shards_to(Parameters& list);
  Bytes offloaded() const;
  bool is_trainable() const { return trainable_; }

  void start_gather();
  void finish_gather(Overlap& overlap, bool in_forward);
  void reshard();
  void end_backward(bool reduced);

  // FSDP1. The flat tensor's gradient reaches Simulation::on_gradient under `number`.
  void watch_flat_gradient(std::size_t number);
  void make_views();
  bool has_flat_gradient() const { return static_cast<bool>(grad_of(flat_.tensor)); }
  void reduce_flat();

  // FSDP2.
  void reduce_each(Overlap& overlap);
  // In its place under no_sync: whole gradients are kept, in the dtype of the reduction.
  void accumulate_each();

 private:
  DType shard_dtype(const models::Parameter& parameter) const;
  DType gathered_dtype(const models::Parameter& parameter) const;
  std::int64_t shard_elements(const models::Parameter& parameter) const;
  std::int64_t staged_elements() const;
  sim::Tensor make_shard(std::int64_t elements, DType dtype) const;
  void shard_flat();
  void shard_each();
  sim::Tensor scatter_gradient(std::int64_t elements, DType from, DType to);

  const Job& job_;
  const Fsdp& fsdp_;
  Parameters parameters_;
  DType dtype_;                // as gathered
  std::int64_t elements_ = 0;  // of a shard, in that dtype
  bool trainable_ = false;
  std::deque<models::Parameter> shards_;
  sim::Tensor staged_;
  sim::Tensor buffer_;
  std::vector<sim::Tensor> copies_;
  std::map<std::size_t, sim::Tensor> accumulated_;  // by place, where they are apart from .grad
  models::Parameter flat_;                          // unsharded
  sim::Tensor offloaded_gradient_;
  sim::Tensor all_reduce_input_;  // among replicas, which FSDP2 holds until backward has ended
};

}  // namespace dryfit::training
