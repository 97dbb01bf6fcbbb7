#include "sim/alike_rounds.h"

#include <algorithm>

#include "sim/simulation.h"

namespace dryfit::sim {
namespace {

// The first round starts from other tensors than the rest. The next two are compared, and one more
// drops what is only handed on.
constexpr std::int64_t kFirstRounds = 4;
// The backward pass needs these to have its sums of gradients in place.
constexpr std::int64_t kLastRounds = 3;

}  // namespace

void run_alike_rounds(std::int64_t count, const Round& round) {
  Simulation& simulation = state();
  const std::vector<TensorLabel>& tensors = simulation.trace.tensors;
  std::int64_t next = 0;
  // Gives the id of the first tensor after the round's.
  const auto run = [&](std::int64_t stands_for) {
    round(next, stands_for);
    next += stands_for;
    return static_cast<TensorId>(tensors.size());
  };

  if (const std::int64_t left_out = count - kFirstRounds - kLastRounds; left_out > 0) {
    const TensorId earlier = run(1);
    const TensorId begin = run(1);
    const TensorId end = run(1);
    if (std::ranges::equal(std::span(tensors).subspan(earlier, begin - earlier),
                           std::span(tensors).subspan(begin), {}, &TensorLabel::bytes,
                           &TensorLabel::bytes)) {
      const auto repeated = standing_for(left_out + 1, 1);
      run(left_out + 1);
      std::vector<TensorId> kept;
      for (TensorId id = begin; id < end; ++id) {
        if (simulation.is_alive(id)) kept.push_back(id);
      }
      simulation.multiply(kept, left_out);
    }
  }
  while (next < count) run(1);
}

}  // namespace dryfit::sim
