#pragma once

// When FSDP gathers, frees and reduces each unit. A schedule adds its hooks to the units' modules.

#include <memory>

#include "training/fsdp_unit.h"

namespace dryfit::training {

struct Wrapped {
  std::vector<models::Module*> modules;  // FSDP2 may treat several as one; none for the root
  FsdpUnit* unit;
  bool reshards_after_forward;
};

class FsdpSchedule {
 public:
  virtual ~FsdpSchedule() = default;

  virtual void begin_forward() = 0;
  virtual void end_forward() = 0;
  virtual void begin_backward(bool syncs) = 0;
  virtual void end_backward() = 0;
};

// The units are in the order of their modules, so the root is first if it has weights of its own.
std::unique_ptr<FsdpSchedule> schedule_fsdp1(const Job& job, const Fsdp& fsdp,
                                             const std::vector<Wrapped>& units);
std::unique_ptr<FsdpSchedule> schedule_fsdp2(const Job& job, const std::vector<Wrapped>& units);

// Tensor.register_hook. In a checkpoint's second run there is no graph to call it.
inline void on_gradient_of(const sim::Tensor& tensor, std::function<void()> hook) {
  sim::Node* node = tensor->producer;
  if (node == nullptr || node->site.category == Category::Weights) return;
  node->hook = [earlier = std::move(node->hook), hook = std::move(hook)](sim::Node& reached) {
    if (earlier) earlier(reached);
    hook();
  };
}

}  // namespace dryfit::training
