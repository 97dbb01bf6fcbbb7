#pragma once

#include <vector>

#include "job/job.h"
#include "models/layers.h"

namespace dryfit::training {

// The trainable parameters, their gradients between steps, and the optimizer's state.
class Updater {
 public:
  Updater(const Job& job, const std::vector<models::Parameter*>& parameters);

  // Clips and steps.
  void step();
  void zero_grad();
  // Steps the parameter whose gradient this is, and drops the gradient.
  void step_alone(const sim::Node& leaf);

  // State in CUDA's managed memory, which PyTorch does not count.
  Bytes paged_bytes() const { return paged_bytes_; }

 private:
  struct Entry {
    const models::Parameter* parameter;
    std::vector<sim::Tensor> state;
    bool started = false;
  };
  using Group = std::vector<Entry*>;

  void measure_norm() const;
  void step_group(const Group& group);
  void start(Entry& entry);
  void start_bitsandbytes(Entry& entry);
  static void step_foreach(const Group& group);
  void step_adafactor(const Group& group);

  const Job& job_;
  std::vector<Entry> entries_;
  std::vector<sim::Tensor> code_books_;
  Bytes paged_bytes_ = 0;
};

}  // namespace dryfit::training
