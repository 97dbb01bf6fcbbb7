#include "trace/cycles.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace dryfit {

bool close_cycle(Trace& trace, std::size_t begin, std::int64_t repeats, int steps) {
  std::vector<char> born(trace.tensors.size());
  std::vector<TensorId> inherited;
  for (std::size_t i = begin; i < trace.events.size(); ++i) {
    const Event& event = trace.events[i];
    if (event.kind == Event::Kind::Alloc) born[event.tensor] = 1;
    if (event.kind == Event::Kind::Free && std::exchange(born[event.tensor], 0) == 0) {
      inherited.push_back(event.tensor);
    }
  }
  std::vector<TensorId> left;
  for (auto at = born.begin(); (at = std::find(at, born.end(), 1)) != born.end(); ++at) {
    left.push_back(static_cast<TensorId>(at - born.begin()));
  }

  const auto bytes = [&](TensorId id) { return trace.tensors[id].bytes; };
  const auto by_size_and_age = [&](TensorId id) {
    return std::tuple(bytes(id), trace.tensors[id].category, id);
  };
  std::ranges::sort(inherited, {}, by_size_and_age);
  std::ranges::sort(left, {}, by_size_and_age);
  if (!std::ranges::equal(inherited, left, {}, bytes, bytes)) return false;

  Cycle cycle = {begin, trace.events.size(), repeats, steps};
  for (std::size_t i = 0; i < left.size(); ++i) cycle.handovers.push_back({left[i], inherited[i]});
  const auto first_inner = std::ranges::lower_bound(trace.cycles, begin, {}, &Cycle::begin);
  cycle.inner.assign(std::make_move_iterator(first_inner),
                     std::make_move_iterator(trace.cycles.end()));
  trace.cycles.erase(first_inner, trace.cycles.end());
  trace.cycles.push_back(std::move(cycle));
  return true;
}

}  // namespace dryfit
