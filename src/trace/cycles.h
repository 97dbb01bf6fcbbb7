#pragma once

#include "trace/trace.h"

namespace dryfit {

// Marks the events from `begin` to the trace's end as a cycle, around any that are already there.
// Does nothing, and returns false, unless what they leave alive corresponds to what they free from
// before.
bool close_cycle(Trace& trace, std::size_t begin, std::int64_t repeats, int steps);

// Takes a player through the events from `begin` to `end`, and round `cycles` for as long as it
// likes. The player has:
//   bool play(begin, end)     false stops everything
//   auto mark()               whatever `again` wants to know of the start of a round
//   bool again(cycle, mark)   if true, it has also applied the cycle's handovers
template <typename Player>
bool walk(Player& player, std::size_t begin, std::size_t end, const std::vector<Cycle>& cycles) {
  for (const Cycle& cycle : cycles) {
    if (!player.play(begin, cycle.begin)) return false;
    for (std::int64_t round = 0;; ++round) {
      const auto mark = player.mark();
      if (!walk(player, cycle.begin, cycle.end, cycle.inner)) return false;
      if (round == cycle.repeats || !player.again(cycle, mark)) break;
    }
    begin = cycle.end;
  }
  return player.play(begin, end);
}

template <typename Player>
bool walk(Player& player, const Trace& trace) {
  return walk(player, 0, trace.events.size(), trace.cycles);
}

}  // namespace dryfit
