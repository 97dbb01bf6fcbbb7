#include "memory/elastic_trace.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "core/checked.h"
#include "memory/caching_allocator.h"

namespace dryfit {
namespace {

using Labels = std::span<const TensorLabel>;

bool is_same_tensor(const TensorLabel& one, const TensorLabel& other) {
  return one.module == other.module && one.dtype == other.dtype && one.category == other.category &&
         (one.op == other.op || std::strcmp(one.op, other.op) == 0);
}

// The fewest tensors to pass over in each list before the two agree again.
std::optional<std::pair<std::size_t, std::size_t>> next_agreement(Labels one, Labels other) {
  constexpr std::size_t kInARow = 4;
  constexpr std::size_t kFurthest = 512;
  for (std::size_t both = 1; both <= kFurthest; ++both) {
    for (std::size_t i = 0; i <= both; ++i) {
      const std::size_t j = both - i;
      if (i + kInARow > one.size() || j + kInARow > other.size()) continue;
      if (std::ranges::equal(one.subspan(i, kInARow), other.subspan(j, kInARow), is_same_tensor))
        return std::pair(i, j);
    }
  }
  return std::nullopt;
}

// By tensor, its bytes in the shorter trace. That may lack a sliding window's mask or a loss's last
// chunk, and what it lacks is taken to shrink with the length.
std::vector<Bytes> bytes_when_shorter(Labels tensors, const ElasticTrace::Shorter& shorter) {
  std::vector<Bytes> bytes;
  bytes.reserve(tensors.size());
  const auto scale = [&](std::size_t count) {
    for (const TensorLabel& tensor : tensors.subspan(bytes.size(), count))
      bytes.push_back(std::llround(static_cast<double>(tensor.bytes) * shorter.share));
  };
  Labels others = shorter.trace != nullptr ? Labels(shorter.trace->tensors) : Labels();
  while (bytes.size() < tensors.size() && !others.empty()) {
    if (is_same_tensor(tensors[bytes.size()], others.front())) {
      bytes.push_back(others.front().bytes);
      others = others.subspan(1);
    } else if (const auto passed = next_agreement(tensors.subspan(bytes.size()), others)) {
      scale(passed->first);
      others = others.subspan(passed->second);
    } else {
      break;
    }
  }
  scale(tensors.size() - bytes.size());
  return bytes;
}

double power_of_length(Bytes bytes, Bytes when_shorter, double share) {
  if (when_shorter >= bytes) return 0;
  return std::log(static_cast<double>(when_shorter) / static_cast<double>(bytes)) / std::log(share);
}

// In training a batch begins with its forward pass, because the Trainer fetches several at once.
bool begins_batch(Phase before, Phase phase, const TensorLabel& tensor) {
  if (phase == Phase::Evaluation) return tensor.category == Category::Inputs;
  return phase == Phase::Forward && before != Phase::Forward && before != Phase::Loss;
}

}  // namespace

ElasticTrace::ElasticTrace(const Trace& trace, const std::array<Shorter, 2>& shorter)
    : trace_(&trace) {
  const std::array others = {bytes_when_shorter(trace.tensors, shorter[0]),
                             bytes_when_shorter(trace.tensors, shorter[1])};
  std::map<std::array<Bytes, 3>, std::uint32_t> known;
  std::vector<std::uint32_t> size_of_tensor(trace.tensors.size());
  for (TensorId id = 0; id < trace.tensors.size(); ++id) {
    const Bytes bytes = trace.tensors[id].bytes;
    if (bytes <= kLargestSmallRequest) continue;
    const auto [place, is_new] = known.try_emplace({bytes, others[0][id], others[1][id]},
                                                   static_cast<std::uint32_t>(growths_.size()));
    size_of_tensor[id] = place->second;
    if (!is_new) continue;
    growths_.push_back({bytes,
                        {power_of_length(bytes, others[0][id], shorter[0].share),
                         power_of_length(bytes, others[1][id], shorter[1].share)}});
  }

  Bytes small = 0;
  Phase before = Phase::Loading;
  bool starts_batch = false;
  requests_.reserve(trace.events.size());
  for (std::uint32_t index = 0; index < trace.events.size(); ++index) {
    const Event& event = trace.events[index];
    const TensorLabel& tensor = trace.tensors[event.tensor];
    const bool allocates = event.kind == Event::Kind::Alloc;
    if (allocates)
      starts_batch |= begins_batch(std::exchange(before, event.phase), event.phase, tensor);
    if (event.kind == Event::Kind::EmptyCache || tensor.bytes > kLargestSmallRequest) {
      requests_.push_back({index, event.tensor, size_of_tensor[event.tensor], event.kind,
                           tensor.stream, allocates && std::exchange(starts_batch, false)});
    } else if (event.kind != Event::Kind::FreeDeferred) {
      small += (allocates ? 1 : -1) * round_up(tensor.bytes, kBlockUnit);
      small_pools_ = std::max(small_pools_, small);
    }
  }
  small_pools_ = round_up(small_pools_, kSmallSegment);
}

std::span<const ElasticTrace::Request> ElasticTrace::requests(std::size_t begin_event,
                                                              std::size_t end_event) const {
  return {std::ranges::lower_bound(requests_, begin_event, {}, &Request::event),
          std::ranges::lower_bound(requests_, end_event, {}, &Request::event)};
}

std::vector<Bytes> ElasticTrace::sizes_at(const Lengths& lengths) const {
  std::vector<Bytes> sizes;
  sizes.reserve(growths_.size());
  for (const auto& [bytes, powers] : growths_) {
    const double share = std::pow(lengths[0], powers[0]) * std::pow(lengths[1], powers[1]);
    sizes.push_back(std::max<Bytes>(std::llround(static_cast<double>(bytes) * share), 1));
  }
  return sizes;
}

bool have_same_tensors(const Trace& one, const Trace& other) {
  return std::ranges::equal(one.tensors, other.tensors, is_same_tensor);
}

}  // namespace dryfit
