#pragma once

#include <memory>

#include "models/model.h"

namespace dryfit::training {

// What stands between the loop and the model on one device: it moves the weights there, decides
// where gradients go, and takes the optimizer's step.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual void begin_forward() {}
  virtual void end_forward() {}
  virtual void begin_backward() {}
  virtual void end_backward() {}
  virtual void step() = 0;
  virtual void zero_grad() {}
  // ZeRO-3 stops gathering and releasing weights, or starts again.
  virtual void suspend_hooks(bool /*suspended*/) {}

  // If so, the second micro-batch is the first but for gradients, and the last is like the second.
  virtual bool passes_are_alike() const { return false; }
  // ZeRO-3 is noting the order of the modules, along which it will prefetch from the next pass on.
  virtual bool is_recording() const { return false; }
  // State in CUDA's managed memory, which PyTorch does not count.
  virtual Bytes paged_bytes() const = 0;

  bool last_micro_batch = true;
  Bytes offloaded = 0;  // what this rank keeps on the host while it trains
};

// The one that the model's job names. It takes no step for a model that has nothing to train.
std::unique_ptr<Engine> make_engine(models::Model& model);

std::unique_ptr<Engine> make_replica(models::Model& model);
std::unique_ptr<Engine> make_zero(models::Model& model, const Zero& zero);
std::unique_ptr<Engine> make_zero3(models::Model& model, const Zero& zero);
std::unique_ptr<Engine> make_fsdp(models::Model& model, const Fsdp& fsdp);

}  // namespace dryfit::training
