#pragma once

#include "job/device.h"
#include "training/simulate.h"

namespace dryfit {

// `card` with the host's tensors counted as memory outside PyTorch, if the two share one memory.
inline Device beside_host(Device card, const HostTensors& host) {
  if (!card.shares_host_memory) return card;
  card.outside.low += host.training;
  card.outside.typical += host.training;
  card.outside.high += host.training + host.uncertain;
  return card;
}

}  // namespace dryfit
