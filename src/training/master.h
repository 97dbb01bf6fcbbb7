#pragma once

#include "training/optimizers.h"
#include "training/shards.h"

namespace dryfit::training {

// A flat fp32 piece of the weights, with the optimizer that ZeRO runs on it.
class Master {
 public:
  Master(const Job& job, sim::Tensor weights)
      : weights_(stand_in(std::move(weights))), updater_(job, {&weights_}) {}
  Master(const Master&) = delete;
  Master& operator=(const Master&) = delete;

  void step(sim::Tensor gradient) {
    sim::grad_of(weights_.tensor) = std::move(gradient);
    updater_.step();
    updater_.zero_grad();
  }

  Bytes paged_bytes() const { return updater_.paged_bytes(); }

 private:
  models::Parameter weights_;
  Updater updater_;
};

// DeepSpeed takes each gradient's norm from an fp64 copy.
inline void measure_in_fp64(std::int64_t elements, StreamId stream = 0) {
  flat_buffer("fp64 gradient", Category::Temporaries, elements, DType::Float64, stream);
}

}  // namespace dryfit::training
