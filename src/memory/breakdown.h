#pragma once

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
std::vector<Share> break_down(const Trace& trace, const Replay& replay, Bytes outside);

}  // namespace dryfit
