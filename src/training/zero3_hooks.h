#pragma once

// The hooks that ZeRO-3 puts on every module, from runtime/zero/parameter_offload.py.

#include <deque>
#include <unordered_map>

#include "training/coordinator.h"

namespace dryfit::training {

class Zero3Hooks {
 public:
  Zero3Hooks(models::Modules& modules, const Job& job, const Zero& zero, const Parameters& weights,
             Coordinator& coordinator);
  Zero3Hooks(const Zero3Hooks&) = delete;
  Zero3Hooks& operator=(const Zero3Hooks&) = delete;

  // Those of the model itself, and of PEFT's two modules around it.
  void begin_forward();
  void end_forward();
  void begin_backward();

  bool suspended = false;

 private:
  struct Hooked : Coordinator::Submodule {
    int grads_remaining = 0;
  };

  void install(models::Module& module);
  Hooked& add(const std::vector<models::Module*>& holders);
  sim::Tensors around(Hooked& hooked, const models::Call& call);
  void enter(Hooked& hooked);
  void leave(Hooked& hooked);

  const Zero& zero_;
  Coordinator& coordinator_;
  std::unordered_map<const models::Parameter*, std::size_t> places_;
  std::deque<Hooked> hooked_;
  std::vector<Hooked*> roots_;    // from the outside in
  std::vector<Hooked*> running_;  // in the forward pass, not in a checkpoint's second run
};

}  // namespace dryfit::training
