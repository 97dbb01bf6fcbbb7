#include "run/skipped_rounds.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "memory/caching_allocator.h"

namespace dryfit {
namespace {

using Kind = Event::Kind;

struct Stretch {
  std::span<const Event> events;
  std::vector<TensorId> born;
  std::vector<TensorId> survivors;  // in order of birth
  std::set<TensorId> inherited;     // older tensors that it frees

  explicit Stretch(std::span<const Event> all) : events(all) {
    std::set<TensorId> alive;
    for (const Event& event : events) {
      if (event.kind == Kind::Alloc) {
        born.push_back(event.tensor);
        alive.insert(event.tensor);
      } else if (event.kind == Kind::Free && alive.erase(event.tensor) == 0) {
        inherited.insert(event.tensor);
      }
    }
    survivors.assign(alive.begin(), alive.end());
  }
};

class Gap {
 public:
  Gap(Trace& trace, std::int64_t count, Stretch early, Stretch stride, Stretch late)
      : trace_(trace),
        count_(count),
        early_(std::move(early)),
        stride_(std::move(stride)),
        late_(std::move(late)) {}

  // Whether each round leaves the same tensors to the next, and the same ones for good.
  bool repeats() {
    const std::size_t left = late_.survivors.size();
    if (early_.survivors.size() != left || stride_.survivors.size() < left) return false;
    last_ = std::span(stride_.survivors).last(left);
    std::set<TensorId> handed_on;
    for (std::size_t place = 0; place < left; ++place) {
      places_[late_.survivors[place]] = places_[last_[place]] = place;
      if (late_.inherited.contains(last_[place])) handed_on.insert(early_.survivors[place]);
    }
    const auto piled = static_cast<std::int64_t>(stride_.survivors.size() - left);
    const auto is_regular = [&](TensorId id) {
      return handed_on.contains(id) == stride_.inherited.contains(id);
    };
    return std::ranges::all_of(early_.survivors, is_regular) &&
           piled == count_ * static_cast<std::int64_t>(left - handed_on.size());
  }

  Bytes left_alive() const {
    Bytes sum = 0;
    for (const TensorId id : late_.survivors) sum += trace_.tensors[id].bytes;
    return sum;
  }

  void write(std::vector<Event>& out, std::int64_t most_events) {
    pair_with_early();
    // Python's collector may free something older in any round.
    std::vector<Event> pattern;
    std::ranges::copy_if(late_.events, std::back_inserter(pattern), [&](const Event& event) {
      return event.kind == Kind::EmptyCache || event.tensor >= late_.born.front() ||
             places_.contains(event.tensor);
    });
    if (std::ssize(pattern) * count_ > most_events) {
      std::erase_if(pattern, [&](const Event& event) {
        return event.kind != Kind::EmptyCache && !places_.contains(event.tensor) &&
               trace_.tensors[event.tensor].bytes <= kLargestSmallRequest;
      });
    }
    std::vector<Event> piling;
    std::ranges::copy_if(pattern, std::back_inserter(piling),
                         [&](const Event& event) { return piles_up(event); });
    const std::int64_t every = 1 + std::ssize(pattern) * count_ / (most_events + 1);
    previous_ = early_.survivors;
    for (std::int64_t left = count_; left >= 0; --left)
      write_round(left % every == 0 ? pattern : piling, left, out);
    std::ranges::copy_if(stride_.events, std::back_inserter(out), [&](const Event& event) {
      return event.kind != Kind::EmptyCache && event.tensor < stride_.born.front() &&
             !std::ranges::binary_search(early_.survivors, event.tensor);
    });
  }

 private:
  bool piles_up(const Event& event) const {
    const auto place = places_.find(event.tensor);
    return event.kind == Kind::Alloc && place != places_.end() &&
           !late_.inherited.contains(last_[place->second]);
  }

  // A kernel may take more or fewer buffers at another length. Those keep their late sizes.
  void pair_with_early() {
    const auto by_maker = [&](const Stretch& round) {
      std::map<std::pair<ModuleId, std::string_view>, std::vector<TensorId>> made;
      for (const TensorId id : round.born)
        made[{trace_.tensors[id].module, trace_.tensors[id].op}].push_back(id);
      return made;
    };
    auto early = by_maker(early_);
    for (const auto& [maker, late] : by_maker(late_)) {
      const auto& partners = early[maker].size() == late.size() ? early[maker] : late;
      for (std::size_t i = 0; i < late.size(); ++i) earlier_[late[i]] = partners[i];
    }
    for (const TensorId id : late_.survivors) earlier_[id] = early_.survivors[places_.at(id)];
  }

  // The tensor that stands for `id` in the round after which `left` more are missing.
  TensorId twin_of(TensorId id, std::int64_t left) {
    TensorLabel label = trace_.tensors[id];
    const TensorLabel& first = trace_.tensors[earlier_.at(id)];
    if (first.bytes == label.bytes && !places_.contains(id)) return id;
    const auto between = [&](std::int64_t early, std::int64_t late) {
      return late - (late - early) * (left + 1) / (count_ + 2);
    };
    label.bytes = between(first.bytes, label.bytes);
    if (first.shape.rank() == label.shape.rank()) {
      for (int dim = 0; dim < label.shape.rank(); ++dim)
        label.shape[dim] = between(first.shape[dim], label.shape[dim]);
    }
    trace_.tensors.push_back(label);
    trace_.lines.push_back(trace_.lines[id]);
    return static_cast<TensorId>(trace_.tensors.size() - 1);
  }

  void write_round(std::span<const Event> pattern, std::int64_t left, std::vector<Event>& out) {
    std::vector<TensorId> survivors = previous_;
    const TensorId first_born = late_.born.front();
    twins_.resize(late_.born.size());
    for (Event event : pattern) {
      const TensorId id = event.tensor;
      const auto place = places_.find(id);
      if (event.kind == Kind::Alloc) {
        if (left == 0 && place != places_.end()) {
          event.tensor = last_[place->second];
        } else {
          event.tensor = piles_up(event) ? stride_.survivors[piled_++] : twin_of(id, left);
        }
        twins_[id - first_born] = event.tensor;
        if (place != places_.end()) survivors[place->second] = event.tensor;
      } else if (event.kind != Kind::EmptyCache) {
        event.tensor = id >= first_born ? twins_[id - first_born] : previous_[place->second];
      }
      out.push_back(event);
    }
    previous_ = std::move(survivors);
  }

  Trace& trace_;
  std::int64_t count_;
  Stretch early_, stride_, late_;
  std::span<const TensorId> last_;                    // the survivors of the stride's own round
  std::unordered_map<TensorId, std::size_t> places_;  // among those, and among the late round's
  std::unordered_map<TensorId, TensorId> earlier_;    // for each tensor of the late round
  std::vector<TensorId> previous_;                    // the survivors of the round last written
  std::vector<TensorId> twins_;
  std::size_t piled_ = 0;
};

}  // namespace

Bytes restore_rounds(Trace& trace, std::span<const SkippedRounds> gaps, std::int64_t most_events) {
  if (gaps.empty()) return 0;
  const std::vector<Event> recorded = std::move(trace.events);
  std::vector<std::size_t> births;  // by tensor
  for (std::size_t index = 0; index < recorded.size(); ++index) {
    if (recorded[index].kind == Kind::Alloc) births.push_back(index);
  }
  const auto birth_of = [&](TensorId id) {
    return id < births.size() ? recorded.begin() + static_cast<std::ptrdiff_t>(births[id])
                              : recorded.end();
  };
  const auto between = [&](TensorId first, TensorId end) {
    return Stretch({birth_of(first), birth_of(end)});
  };

  Bytes unrestored = 0;
  auto copied = recorded.begin();
  trace.events.clear();
  auto change = trace.private_pools.begin();
  const auto copy_until = [&](auto end) {
    const auto first = static_cast<std::size_t>(copied - recorded.begin());
    const auto last = static_cast<std::size_t>(end - recorded.begin());
    for (; change != trace.private_pools.end() && change->event <= last; ++change)
      change->event = trace.events.size() + std::max(change->event, first) - first;
    trace.events.insert(trace.events.end(), copied, end);
  };
  for (const auto& [count, early, stride, late, end] : gaps) {
    if (early == stride || stride == late || late == end) continue;  // they ran on another card
    Gap gap(trace, count, between(early, stride), between(stride, late), between(late, end));
    if (birth_of(early) < copied || !gap.repeats()) {
      unrestored = std::max(unrestored, gap.left_alive());
      continue;
    }
    copy_until(birth_of(stride));
    gap.write(trace.events, most_events / std::ssize(gaps));
    copied = birth_of(late);
  }
  copy_until(recorded.end());
  return unrestored;
}

}  // namespace dryfit
