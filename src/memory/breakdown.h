#pragma once

#include <functional>
#include <string>
#include <vector>

#include "memory/replay.h"

namespace dryfit {

struct Share {
  std::string name;
  Bytes bytes = 0;
  std::vector<Share> parts;  // as requested, so they fall short of `bytes` by the rounding
};

// What is allocated at the peak by category, then fragmentation and `outside`. Empty shares are
// left out, and the largest comes first.
std::vector<Share> break_down(const Trace& trace, const Replay& replay, const Share& outside);

// The requested bytes that are alive at an event, summed under each tensor's `name`, largest first.
std::vector<Share> shares_by(const Trace& trace, std::size_t event,
                             const std::function<std::string(TensorId)>& name);

}  // namespace dryfit
