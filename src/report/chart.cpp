#include "report/chart.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "explain/snapshot_review.h"
#include "memory/timeline.h"
#include "report/phrases.h"

namespace dryfit {
namespace {

using nlohmann::json;

struct Marks {
  std::size_t peak;
  std::optional<std::size_t> failure;

  std::vector<std::size_t> events() const { return {peak, failure.value_or(peak)}; }
};

json drawn(const Trace& trace, const Timeline& timeline, const Marks& marks,
           const std::function<Phase(const Event&)>& phase_of) {
  const auto moment_at = [&](std::size_t event) {
    return std::ranges::lower_bound(timeline.moments, event) - timeline.moments.begin();
  };
  json chart = {{"peak", moment_at(marks.peak)},
                {"failure", marks.failure ? json(moment_at(*marks.failure)) : json()},
                {"series", json::array()},
                {"words", json::array()},
                {"groups", json::array()}};
  for (const std::size_t event : timeline.moments) {
    chart["phases"].push_back(name_of(phase_of(trace.events[event])));
    chart["steps"].push_back(trace.events[event].step);
  }
  for (const auto& [name, bytes] : timeline.series)
    chart["series"].push_back({{"name", name}, {"bytes", bytes}});

  std::map<std::string_view, std::size_t> places;
  const auto word = [&](const std::string& text) {
    const auto [place, is_new] = places.try_emplace(text, places.size());
    if (is_new) chart["words"].push_back(text);
    return place->second;
  };
  for (const auto& [label, bytes, count, first, last] : timeline.groups) {
    const json group = {
        word(label.series), word(label.module), word(label.tensor), bytes, count, first, last};
    chart["groups"].push_back(group);
  }
  return chart;
}

Timeline::Label label_in(const Trace& trace, TensorId id) {
  const TensorLabel& tensor = trace.tensors[id];
  std::string name = *tensor.op == '\0' ? "tensor" : tensor.op;
  name += tensor.shape.rank() == 0
              ? " of " + format_bytes(tensor.bytes)
              : fmt::format(", {} [{}]", name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
  if (!trace.lines.empty() && *trace.lines[id] != '\0')
    name += fmt::format(", at {}", trace.lines[id]);
  return {std::string(name_of(tensor.category)), family_of_module(trace.modules[tensor.module]),
          name};
}

}  // namespace

json chart_of(const Plan& plan) {
  const Trace& trace = *plan.trace;
  const Marks marks = {plan.peak.event, plan.failure ? plan.failure->event : std::nullopt};
  const Timeline timeline =
      make_timeline(trace, 0, marks.events(), [&](TensorId id) { return label_in(trace, id); });
  json chart = drawn(trace, timeline, marks, [](const Event& event) { return event.phase; });
  chart["capacity"] = plan.verdict ? json(plan.device.capacity) : json();
  chart["card"] = plan.device.name;
  chart["outside"] = {{"name", plan.outside_name()},
                      {"bytes", plan.peak.device - plan.peak.reserved}};
  chart["unused"] = plan.peak.reserved - plan.peak.allocated;
  chart["fails"] = plan.verdict == Verdict::Tight ? "may run out here" : "runs out here";
  return chart;
}

json chart_of(const Snapshot& snapshot) {
  const Trace& trace = snapshot.trace;
  if (trace.events.empty()) return nullptr;
  const Marks marks = {std::min(snapshot.peak_event, trace.events.size() - 1),
                       snapshot.failed_event};
  const Timeline timeline = make_timeline(
      trace, std::min(snapshot.first_recorded, marks.peak), marks.events(), [&](TensorId id) {
        const Phase phase = snapshot.origins[id].phase;
        return Timeline::Label{fmt::format("made {}", moment_of(phase)), line_of(snapshot, id),
                               "tensor of " + format_bytes(trace.tensors[id].bytes)};
      });
  // Only a request has a stack, so a release is in the phase of the request before it.
  Phase last = Phase::Unknown;
  json chart = drawn(trace, timeline, marks, [&](const Event& event) {
    if (event.kind == Event::Kind::Alloc) last = snapshot.origins[event.tensor].phase;
    return last;
  });
  chart["capacity"] =
      snapshot.failed_event && snapshot.capacity ? json(*snapshot.capacity) : json();
  chart["card"] = "PyTorch's room";
  chart["unused"] = snapshot.peak_reserved - snapshot.peak_requested;
  chart["fails"] = "ran out here";
  return chart;
}

}  // namespace dryfit
