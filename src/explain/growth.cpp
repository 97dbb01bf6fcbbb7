#include <algorithm>
#include <unordered_map>

#include <tuple>
#include <utility>
#include "explain/snapshot_review.h"

namespace dryfit {
namespace {

// The first step makes the optimizer's state, so growth shows only between the next two.
constexpr std::size_t kFewestSteps = 3;

// A stack, or the size where there are none.
std::uint64_t identity_of(const Snapshot& snapshot, TensorId tensor) {
  const std::uint64_t stack = snapshot.origins[tensor].stack;
  return stack != 0 ? stack : static_cast<std::uint64_t>(snapshot.trace.tensors[tensor].bytes);
}

// The events at which the same point of each step comes round.
std::vector<std::size_t> find_steps(const Snapshot& snapshot) {
  const std::vector<Event>& events = snapshot.trace.events;
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> places;
  for (std::size_t i = snapshot.first_recorded; i < events.size(); ++i) {
    if (events[i].kind == Event::Kind::Alloc)
      places[identity_of(snapshot, events[i].tensor)].push_back(i);
  }
  // A model's layers recur at an even pace too, but leave what they make alive until backward.
  // So the steps must cover most of the record.
  const std::size_t recorded = events.size() - snapshot.first_recorded;
  std::vector<std::size_t> steps;
  for (const auto& [identity, at] : places) {
    if (at.size() < kFewestSteps ||
        (!steps.empty() && std::pair(at.size(), at[0]) > std::pair(steps.size(), steps[0])))
      continue;
    const std::size_t pace = (at.back() - at.front()) / (at.size() - 1);
    const bool is_even = std::ranges::adjacent_find(at, [&](std::size_t a, std::size_t b) {
                           return b - a > pace * 3 / 2 || b - a < pace * 2 / 3;
                         }) == at.end();
    if (is_even && pace * at.size() >= recorded / 4 * 3) steps = at;
  }
  return steps;
}

struct Tally {
  TensorId example = 0;
  Bytes live = 0;
  Bytes at_first = 0;  // of the steps that count
  Bytes at_last = 0;
  std::int64_t rises = 0;
  bool has_changed = false;
};

}  // namespace

std::optional<SnapshotReview::Growth> find_growth(const Snapshot& snapshot) {
  const std::vector<std::size_t> steps = find_steps(snapshot);
  if (steps.empty()) return std::nullopt;
  const Trace& trace = snapshot.trace;
  std::unordered_map<const char*, Tally> tallies;  // by line
  std::vector<Tally*> changed;
  std::size_t step = 0;
  for (std::size_t i = 0; step < steps.size(); ++i) {
    if (i == steps[step]) {
      for (Tally* tally : std::exchange(changed, {})) {
        tally->rises += step > 1 && tally->live > tally->at_last ? 1 : 0;
        tally->at_last = tally->live;
        if (step <= 1) tally->at_first = tally->live;
        tally->has_changed = false;
      }
      ++step;
    }
    const Event& event = trace.events[i];
    if (event.kind != Event::Kind::Alloc && event.kind != Event::Kind::Free) continue;
    Tally& tally = tallies[snapshot.origins[event.tensor].line];
    tally.example = std::max(tally.example, event.tensor);
    tally.live += (event.kind == Event::Kind::Alloc ? 1 : -1) * trace.tensors[event.tensor].bytes;
    if (!std::exchange(tally.has_changed, true)) changed.push_back(&tally);
  }

  const std::int64_t intervals = std::ssize(steps) - 2;
  SnapshotReview::Growth growth = {std::ssize(steps)};
  Bytes net = 0;
  for (const auto& [line, tally] : tallies) {
    const Bytes each = (tally.at_last - tally.at_first) / intervals;
    net += each;
    if (each <= 0 || tally.rises * 4 < intervals * 3) continue;
    growth.each_step += each;
    growth.lines.push_back({line_of(snapshot, tally.example), each});
  }
  // One line's tensors may only be taking the place of another's.
  if (net < growth.each_step / 2) return SnapshotReview::Growth{growth.steps};
  std::ranges::sort(growth.lines, std::greater(),
                    [](const Share& share) { return std::tie(share.bytes, share.name); });
  return growth;
}

}  // namespace dryfit
