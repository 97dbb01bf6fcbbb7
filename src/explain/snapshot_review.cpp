#include "explain/snapshot_review.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/parallel.h"
#include "memory/replay.h"

namespace dryfit {
namespace {

constexpr std::size_t kMostListed = 20;

std::vector<TensorId> alive_at_peak(const Snapshot& snapshot) {
  const Trace& trace = snapshot.trace;
  std::vector<TensorId> ids = alive_at(trace, snapshot.peak_event);
  std::ranges::stable_sort(ids, std::greater(),
                           [&](TensorId id) { return trace.tensors[id].bytes; });
  return ids;
}

// The rest are summed, so that all add up to the peak.
std::vector<Share> largest_first(const std::map<std::string, Bytes>& sums) {
  std::vector<Share> shares;
  shares.reserve(sums.size());
  for (const auto& [name, bytes] : sums) shares.push_back({name, bytes});
  std::ranges::stable_sort(shares, std::greater(), &Share::bytes);
  if (shares.size() <= kMostListed) return shares;
  Share rest = {"other lines"};
  for (; shares.size() > kMostListed; shares.pop_back()) rest.bytes += shares.back().bytes;
  shares.push_back(rest);
  return shares;
}

std::vector<SnapshotReview::Setting> replay_settings(const Snapshot& snapshot) {
  std::vector<SnapshotReview::Setting> settings = {{snapshot.alloc_conf}};
  for (const char* other : {"", "expandable_segments:True", "max_split_size_mb:512",
                            "max_split_size_mb:128", "roundup_power2_divisions:4"}) {
    if (other != snapshot.alloc_conf) settings.push_back({other});
  }
  for_each_index(settings.size(), [&](std::size_t i) {
    try {
      const AllocatorConfig config = parse_allocator_config(settings[i].alloc_conf);
      settings[i].reserved = replay(snapshot.trace, config).peak_reserved;
      if (!snapshot.failed_event || !snapshot.capacity) return;
      const std::optional<OutOfMemory> oom = replay(snapshot.trace, config, *snapshot.capacity).oom;
      settings[i].gets_past = !oom || oom->event > snapshot.failed_event;
    } catch (const Error&) {
      settings[i].reserved = 0;  // its own may be one that is not modelled
    }
  });
  std::erase_if(settings,
                [](const SnapshotReview::Setting& setting) { return setting.reserved == 0; });
  return settings;
}

}  // namespace

std::string line_of(const Snapshot& snapshot, TensorId tensor) {
  const Snapshot::Origin& origin = snapshot.origins[tensor];
  if (*origin.line != '\0') return origin.line;
  // Older blocks come first, and each has one event or two.
  const bool is_older = snapshot.first_recorded > 0 &&
                        tensor <= snapshot.trace.events[snapshot.first_recorded - 1].tensor;
  return is_older ? "made before the record began" : "no Python frame, as in backward";
}

SnapshotReview review_snapshot(const Snapshot& snapshot) {
  const Trace& trace = snapshot.trace;
  const auto describe = [&](TensorId id) {
    return SnapshotReview::Tensor{trace.tensors[id].bytes, line_of(snapshot, id),
                                  snapshot.origins[id].phase};
  };
  SnapshotReview review = {
      snapshot.device,         snapshot.devices,
      snapshot.has_history,    snapshot.starts_empty && !snapshot.private_pools,
      snapshot.peak_requested, snapshot.peak_reserved};
  std::map<std::string, Bytes> lines;
  std::map<std::string, Bytes> phases;
  for (const TensorId id : alive_at_peak(snapshot)) {
    const SnapshotReview::Tensor tensor = describe(id);
    lines[tensor.line] += tensor.bytes;
    phases[std::string(name_of(tensor.phase))] += tensor.bytes;
    if (review.tensors.size() < kMostListed) review.tensors.push_back(tensor);
  }
  review.lines = largest_first(lines);
  review.phases = largest_first(phases);
  if (!snapshot.has_history || trace.events.empty()) return review;

  review.phase =
      describe(trace.events[snapshot.failed_event.value_or(snapshot.peak_event)].tensor).phase;
  if (snapshot.failed_event) {
    review.failed = describe(trace.events[*snapshot.failed_event].tensor);
    review.room = snapshot.capacity;
  }
  review.settings = replay_settings(snapshot);
  review.growth = find_growth(snapshot);
  return review;
}

}  // namespace dryfit
