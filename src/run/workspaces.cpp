#include "run/workspaces.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace dryfit {
namespace {

// By the key that the virtual GPU notes and --ignore takes.
const std::map<std::string, const char*> kWorkspaceLibraries = {
    {"cudnn", "cuDNN"}, {"cufft", "cuFFT"}, {"cusolver", "cuSOLVER"}, {"cusparse", "cuSPARSE"}};

// Between a question about a size and its allocation, an operator makes only its other buffers.
constexpr std::size_t kMostAllocationsBetween = 64;

struct Estimate {
  std::string library;
  ByteRange bytes;
  TensorId tensor = 0;
  bool is_in_trace = false;  // or else it is to follow `tensor`
};

// A row is "PID DEVICE ALLOCATIONS WHEN LIBRARY LOW TYPICAL HIGH". The workspace was allocated
// "next" or "last" at its typical size, or not at all and is in use "now".
std::optional<Estimate> read_estimate(const std::string& row, const Record& record) {
  std::string process, when;
  int device = 0;
  std::size_t allocations = 0;
  Estimate estimate;
  auto& [low, typical, high] = estimate.bytes;
  const std::vector<TensorLabel>& tensors = record.history.trace.tensors;
  if (!(std::istringstream(row) >> process >> device >> allocations >> when >> estimate.library >>
        low >> typical >> high) ||
      process != record.file.stem() || device != record.device || allocations == 0 ||
      allocations > tensors.size() || !kWorkspaceLibraries.contains(estimate.library)) {
    return std::nullopt;
  }
  estimate.tensor = static_cast<TensorId>(allocations - 1);
  if (when == "now") return estimate;

  const std::size_t first = when == "last" ? allocations - 1 : allocations;
  const std::size_t end = first + (when == "last" ? 1 : kMostAllocationsBetween);
  for (std::size_t id = first; id < std::min(end, tensors.size()); ++id) {
    if (tensors[id].bytes != typical) continue;
    estimate.tensor = static_cast<TensorId>(id);
    estimate.is_in_trace = !tensors[id].in_private_pool;
    // A private pool has the size that was recorded, so the rest is put beside it.
    if (!estimate.is_in_trace) estimate.bytes = {0, 0, high - typical};
    return estimate;
  }
  return std::nullopt;  // it was only asked about
}

ByteRange widest_of(const ByteRange& a, const ByteRange& b) {
  return {std::max(a.low, b.low), std::max(a.typical, b.typical), std::max(a.high, b.high)};
}

// A private pool would grow once for a library's workspaces, and never give that back.
void merge_in_private_pools(const Trace& trace, std::vector<Estimate>& estimates) {
  std::map<std::string, Estimate> merged;
  std::erase_if(estimates, [&](const Estimate& estimate) {
    if (!trace.tensors[estimate.tensor].in_private_pool) return false;
    Estimate& all = merged.try_emplace(estimate.library, estimate).first->second;
    all.tensor = std::min(all.tensor, estimate.tensor);
    all.bytes = widest_of(all.bytes, estimate.bytes);
    return true;
  });
  for (const auto& [library, estimate] : merged) estimates.push_back(estimate);
}

// Gives each estimate that lacks one a tensor, just after its operator's. It lives for no time, or
// beside a private pool for good.
void insert_tensors(Snapshot& history, std::vector<Estimate>& estimates) {
  Trace& trace = history.trace;
  std::multimap<TensorId, TensorId> followers;
  for (Estimate& estimate : estimates) {
    if (estimate.is_in_trace) continue;
    const TensorId before =
        std::exchange(estimate.tensor, static_cast<TensorId>(trace.tensors.size()));
    const TensorLabel neighbour = trace.tensors[before];
    followers.emplace(before, estimate.tensor);
    trace.tensors.push_back({.module = neighbour.module, .stream = neighbour.stream});
    trace.lines.push_back(trace.lines[before]);
    history.addresses.push_back(0);
    history.origins.push_back(history.origins[before]);
  }

  std::vector<Event> events;
  events.reserve(trace.events.size() + 2 * followers.size());
  auto change = trace.private_pools.begin();
  for (std::size_t index = 0; index <= trace.events.size(); ++index) {
    for (; change != trace.private_pools.end() && change->event == index; ++change)
      change->event = events.size();
    if (index == trace.events.size()) break;
    const Event event = events.emplace_back(trace.events[index]);
    if (event.kind != Event::Kind::Alloc) continue;
    for (auto [next, end] = followers.equal_range(event.tensor); next != end; ++next) {
      events.push_back({next->second, Event::Kind::Alloc, event.phase, event.step});
      if (trace.tensors[event.tensor].in_private_pool) continue;
      events.push_back({next->second, Event::Kind::Free, event.phase, event.step});
    }
  }
  trace.events = std::move(events);
}

// Each figure is the largest of any call's.
std::vector<SeenWorkspace> by_library(const std::vector<Estimate>& estimates) {
  std::vector<SeenWorkspace> seen;
  for (const auto& [key, name] : kWorkspaceLibraries) {
    ByteRange most;
    for (const Estimate& estimate : estimates) {
      if (estimate.library == key) most = widest_of(most, estimate.bytes);
    }
    if (most.high > 0) seen.push_back({key, name, most});
  }
  return seen;
}

Doubt doubt_of(const std::vector<SeenWorkspace>& seen) {
  const SeenWorkspace& widest = *std::ranges::max_element(
      seen, {}, [](const SeenWorkspace& each) { return each.bytes.high - each.bytes.low; });
  return {
      widest.key,
      fmt::format("Whether it fits depends on {}'s workspace, which only a real card can tell. "
                  "The estimate is {} to {}.{}",
                  widest.library, format_bytes(widest.bytes.low), format_bytes(widest.bytes.high),
                  widest.key == "cudnn" && widest.bytes.low == 0
                      ? " Where a convolution's does not fit, PyTorch tries slower engines."
                      : "")};
}

}  // namespace

std::vector<SeenWorkspace> assess_with_workspaces(const Settings& settings, const Notes& notes,
                                                  Record& record, Plan& plan) {
  std::vector<Estimate> estimates;
  std::set<std::string> ignored;
  for (const std::string& row : notes.subjects("workspace")) {
    const std::optional<Estimate> estimate = read_estimate(row, record);
    if (!estimate) continue;
    if (settings.is_ignored(estimate->library)) {
      ignored.insert(estimate->library);
    } else {
      estimates.push_back(*estimate);
    }
  }
  for (const std::string& key : ignored)
    plan.assumptions.push_back({"ignore", key, "you vouch that it does not matter"});

  Trace& trace = record.history.trace;
  const AllocatorConfig config = parse_allocator_config(record.history.alloc_conf);
  const auto assess_at = [&](Bytes ByteRange::*end) {
    for (const Estimate& estimate : estimates)
      trace.tensors[estimate.tensor].bytes = estimate.bytes.*end;
    return assess(trace, config, plan.device.outside, plan.device.capacity);
  };
  Assessment& result = plan;
  if (estimates.empty()) {
    result = assess_at(&ByteRange::typical);
    return {};
  }

  merge_in_private_pools(trace, estimates);
  insert_tensors(record.history, estimates);
  for (const Estimate& estimate : estimates) {
    TensorLabel& tensor = trace.tensors[estimate.tensor];
    tensor.category = Category::Workspaces;
    tensor.op = "an estimated workspace";
    tensor.shape = {};
  }
  const std::array ends = {assess_at(&ByteRange::low), assess_at(&ByteRange::high)};
  result = assess_at(&ByteRange::typical);  // last, so that the trace keeps these sizes
  bool decides = false;
  for (const Assessment& end : ends) {
    result.peak.needs_at_least = std::min(result.peak.needs_at_least, end.peak.needs_at_least);
    result.peak.needs_at_most = std::max(result.peak.needs_at_most, end.peak.needs_at_most);
    if (!result.failure) result.failure = end.failure;
    decides |= end.verdict != result.verdict;
  }
  std::vector<SeenWorkspace> seen = by_library(estimates);
  if (decides) {
    result.verdict = Verdict::Tight;
    plan.unsure.push_back(doubt_of(seen));
  }
  return seen;
}

}  // namespace dryfit
