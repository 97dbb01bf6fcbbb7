#pragma once

// dryfit.apply's hooks on saved tensors, as in python/dryfit/levers/offload.py.

#include "sim/pinned.h"
#include "sim/tensor.h"

namespace dryfit::sim {

// Where offloading is on and takes `tensor`, replaces it by a stand-in for its copy on the host.
inline bool send_to_host(Tensor& tensor) {
  Simulation& simulation = state();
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
  stand_in = empty_like("copy from the host", stand_in);
}

}  // namespace dryfit::sim
