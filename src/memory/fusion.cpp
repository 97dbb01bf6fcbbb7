#include "memory/fusion.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

namespace dryfit {
namespace {

bool outlives_the_step(Category category) {
  return category == Category::Weights || category == Category::OptimizerState ||
         category == Category::Inputs || category == Category::Communication;
}

class Fusion {
 public:
  explicit Fusion(const Trace& trace)
      : trace_(trace), sources_(trace.tensors.size()), last_read_(trace.tensors.size()) {
    for (const Operator& op : trace.operators) add(op);
  }

  // The event before which a stored tensor is last read or written; 0 if it is never stored.
  std::uint32_t end_of(TensorId id) const { return sources_[id].empty() ? last_read_[id] : 0; }

 private:
  void add(const Operator& op) {
    const auto operands =
        std::span(trace_.operands).subspan(op.first_operand, op.inputs + op.outputs);
    std::vector<TensorId> stored;
    for (const TensorId input : operands.first(op.inputs)) {
      if (sources_[input].empty()) stored.push_back(input);
      stored.insert(stored.end(), sources_[input].begin(), sources_[input].end());
    }
    std::ranges::sort(stored);
    stored.erase(std::unique(stored.begin(), stored.end()), stored.end());
    for (const TensorId output : operands.last(op.outputs)) {
      const bool in_place = std::ranges::count(operands.first(op.inputs), output) > 0;
      if (!in_place && op.flops == 0 && can_fuse(trace_.tensors[output], stored)) {
        sources_[output] = stored;
      } else {
        sources_[output].clear();
        last_read_[output] = op.event;
      }
    }
    for (const TensorId id : stored) last_read_[id] = op.event;
  }

  bool can_fuse(const TensorLabel& result, const std::vector<TensorId>& stored) const {
    constexpr std::size_t kMostSources = 16;
    if (stored.empty() || stored.size() > kMostSources) return false;
    if (result.category == Category::Gradients || outlives_the_step(result.category)) return false;
    Bytes held = 0;
    for (const TensorId id : stored) {
      const TensorLabel& source = trace_.tensors[id];
      const bool whole_weight =
          source.category == Category::Weights && source.shape == result.shape;
      if (!whole_weight && source.shape.numel() >= result.shape.numel()) held += source.bytes;
    }
    return held <= result.bytes;
  }

  const Trace& trace_;
  std::vector<std::vector<TensorId>>
      sources_;  // of a fused tensor, the stored ones that it is made from
  std::vector<std::uint32_t> last_read_;
};

// A tile is 8 by 128 elements, or fewer rows where the dimension has fewer.
std::int64_t tiled_elements(const Shape& shape) {
  constexpr std::int64_t kLanes = 128;
  constexpr std::int64_t kRows = 8;
  std::int64_t least =
      shape.rank() < 2 ? round_up(shape.numel(), kLanes) : std::numeric_limits<std::int64_t>::max();
  for (int minor = 0; minor < shape.rank(); ++minor) {
    for (int second = 0; second < shape.rank(); ++second) {
      if (second == minor) continue;
      const auto whole_rows =
          static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(shape[second])));
      const Shape padded = shape.with(minor, round_up(shape[minor], kLanes))
                               .with(second, round_up(shape[second], std::min(whole_rows, kRows)));
      least = std::min(least, padded.numel());
    }
  }
  return least;
}

}  // namespace

void fuse(Trace& trace) {
  const Fusion fusion(trace);
  std::vector<std::pair<std::uint32_t, TensorId>> ends;
  for (TensorId id = 0; id < trace.tensors.size(); ++id) {
    if (fusion.end_of(id) > 0 && !outlives_the_step(trace.tensors[id].category))
      ends.emplace_back(fusion.end_of(id), id);
  }
  std::ranges::sort(ends);

  std::vector<Event> events;
  auto next = ends.begin();
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const Event& event = trace.events[i];
    for (; next != ends.end() && next->first <= i; ++next)
      events.push_back({next->second, Event::Kind::Free, event.phase, event.step});
    if (event.kind == Event::Kind::EmptyCache) continue;
    const bool stored = event.kind == Event::Kind::Alloc && fusion.end_of(event.tensor) > 0;
    if (stored || outlives_the_step(trace.tensors[event.tensor].category)) events.push_back(event);
  }
  trace.events = std::move(events);
  trace.cycles.clear();
  trace.operators.clear();
}

void pad_to_tiles(Trace& trace) {
  for (TensorLabel& tensor : trace.tensors)
    tensor.bytes = checked_mul(tiled_elements(tensor.shape), size_of(tensor.dtype));
}

}  // namespace dryfit
