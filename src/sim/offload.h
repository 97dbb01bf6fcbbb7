#pragma once

// Hooks on saved tensors: a library's, or dryfit.apply's, as in python/dryfit/levers/offload.py.

#include "sim/pinned.h"
#include "sim/tensor.h"

namespace dryfit::sim {

// torch.autograd.graph.saved_tensors_hooks, with the moments of backward that such hooks can see.
class SavedTensorHooks {
 public:
  virtual ~SavedTensorHooks() = default;

  // Returns whether it has replaced `tensor` by a stand-in, which `unpack` is then given once.
  virtual bool pack(Tensor& tensor) = 0;
  virtual void unpack(Tensor& stand_in) = 0;
  // A reentrant checkpoint runs a backward pass inside a node of another.
  virtual void begin_backward() = 0;
  virtual void after_node() = 0;
  virtual void end_backward() = 0;
};

class InBackward {
 public:
  InBackward() {
    if (hooks_ != nullptr) hooks_->begin_backward();
  }
  InBackward(const InBackward&) = delete;
  InBackward& operator=(const InBackward&) = delete;
  ~InBackward() {
    if (hooks_ != nullptr) hooks_->end_backward();
  }

 private:
  SavedTensorHooks* hooks_ = state().saved_tensor_hooks;
};

// Where offloading is on and takes `tensor`, replaces it by a stand-in for its copy on the host.
inline bool send_to_host(Tensor& tensor) {
  Simulation& simulation = state();
  if (simulation.saved_tensor_hooks != nullptr) return simulation.saved_tensor_hooks->pack(tensor);
  if (!simulation.offloads || !tensor || tensor->storage == kNoStorage) return false;
  const TensorLabel& storage = simulation.trace.tensors[tensor->storage];
  const Bytes bytes = tensor.numel() * size_of(tensor.dtype());
  const bool is_weight =
      storage.category == Category::Weights || storage.category == Category::Communication;
  if (bytes <= kMiB || bytes != storage.bytes || is_weight) return false;
  const auto repeated = [&](Bytes once) {
    return static_cast<Bytes>(static_cast<double>(once) * simulation.repeats);
  };
  simulation.offloaded += repeated(bytes);
  simulation.pinned += repeated(pinned_size(bytes));
  const bool requires_grad = tensor.requires_grad();
  tensor = alias(placeholder(tensor.shape(), tensor.dtype()), tensor.layout());
  tensor->requires_grad = requires_grad;
  return true;
}

inline void fetch_from_host(Tensor& stand_in) {
  const auto label = labelled(Category::Activations);
  if (SavedTensorHooks* hooks = state().saved_tensor_hooks) return hooks->unpack(stand_in);
  stand_in = empty_like("copy from the host", stand_in);
}

}  // namespace dryfit::sim
