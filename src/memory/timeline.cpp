#include "memory/timeline.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace dryfit {
namespace {

constexpr std::size_t kDead = -1;

std::vector<std::size_t> fullest_events(const Trace& trace, std::size_t begin) {
  const std::size_t length = trace.events.size() - begin;
  std::vector<std::size_t> events(std::min(length, kMostMoments));
  std::vector<Bytes> fullest(events.size(), -1);
  std::vector<Bytes> held(trace.tensors.size());
  Bytes live = 0;
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const Event& event = trace.events[i];
    if (event.kind != Event::Kind::EmptyCache) {
      const Bytes now = event.kind == Event::Kind::Alloc ? trace.tensors[event.tensor].bytes : 0;
      live += now - std::exchange(held[event.tensor], now);
    }
    if (i < begin) continue;
    const std::size_t stretch = (i - begin) * events.size() / length;
    if (live <= fullest[stretch]) continue;
    fullest[stretch] = live;
    events[stretch] = i;
  }
  return events;
}

std::vector<Timeline::Series> sum_series(const Timeline& timeline) {
  std::map<std::string, std::vector<Bytes>> steps;
  for (const Timeline::Group& group : timeline.groups) {
    std::vector<Bytes>& changes = steps[group.label.series];
    changes.resize(timeline.moments.size() + 1);
    changes[group.first] += group.bytes;
    changes[group.last + 1] -= group.bytes;
  }
  std::vector<Timeline::Series> series;
  for (auto& [name, changes] : steps) {
    changes.pop_back();
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    series.push_back({name, std::move(changes)});
  }
  return series;
}

}  // namespace

Timeline make_timeline(const Trace& trace, std::size_t begin, std::span<const std::size_t> kept,
                       const std::function<Timeline::Label(TensorId)>& label_of) {
  Timeline timeline = {fullest_events(trace, begin)};
  std::vector<std::size_t>& moments = timeline.moments;
  moments.insert(moments.end(), kept.begin(), kept.end());
  std::ranges::sort(moments);
  moments.erase(std::unique(moments.begin(), moments.end()), moments.end());

  std::map<std::tuple<std::size_t, std::size_t, Timeline::Label>, std::size_t> places;
  std::vector<std::size_t> born(trace.tensors.size(), kDead);  // the first moment that may see it
  std::size_t passed = 0;
  const auto end_life = [&](TensorId id) {
    const std::size_t first = std::exchange(born[id], kDead);
    if (first >= passed) return;
    const Timeline::Label label = label_of(id);
    const auto [place, is_new] = places.try_emplace({first, passed, label}, timeline.groups.size());
    if (is_new) timeline.groups.push_back({label, 0, 0, first, passed - 1});
    timeline.groups[place->second].bytes += trace.tensors[id].bytes;
    ++timeline.groups[place->second].count;
  };
  for (std::size_t i = 0; passed < moments.size(); ++i) {
    const Event& event = trace.events[i];
    if (event.kind != Event::Kind::EmptyCache) end_life(event.tensor);
    if (event.kind == Event::Kind::Alloc) born[event.tensor] = passed;
    if (i == moments[passed]) ++passed;
  }
  for (TensorId id = 0; id < born.size(); ++id) end_life(id);

  timeline.series = sum_series(timeline);
  std::ranges::stable_sort(timeline.groups, std::greater(), &Timeline::Group::bytes);
  timeline.groups.resize(std::min(timeline.groups.size(), kMostGroups));
  return timeline;
}

}  // namespace dryfit
