#include "memory/replay.h"

#include <utility>

#include "memory/caching_allocator.h"
#include "trace/cycles.h"

namespace dryfit {
namespace {

constexpr int kMostCapacityPasses = 6;

// A cycle is repeated until a round leaves the large pools at the size at which it found them. A
// job that keeps emptying its cache may never get there, and has this many rounds more.
constexpr int kMostExtraRounds = 6;

enum class WhenFull : std::uint8_t { Stop, Grow };

class Player {
 public:
  Player(const Trace& trace, const AllocatorConfig& config, Bytes capacity, WhenFull when_full)
      : trace_(trace), allocator_(config, capacity, trace.tensors.size()), when_full_(when_full) {
    if (trace.private_pools.empty()) {
      walk(*this, trace);
    } else {
      play_with_private_pools();
    }
    result_.peak_reserved = allocator_.peak_reserved();
    result_.retries = allocator_.retries();
  }

  const Replay& result() const { return result_; }
  Bytes capacity() const { return allocator_.capacity(); }

  bool play(std::size_t begin, std::size_t end) {
    for (std::size_t index = begin; index < end; ++index) {
      const Event event = trace_.events[index];
      if (event.kind == Event::Kind::EmptyCache) {
        allocator_.empty_cache();
      } else if (event.kind == Event::Kind::Free) {
        count(event.tensor, -allocator_.free(event.tensor));
      } else if (event.kind == Event::Kind::FreeDeferred) {
        count(event.tensor, -allocator_.defer_free(event.tensor));
      } else if (!allocate(index, event.tensor)) {
        return false;
      }
    }
    return true;
  }

  Bytes mark() const { return allocator_.reserved_for_large(); }

  bool again(const Cycle& cycle, Bytes before) {
    if (grew_ || mark() == before || extra_rounds_++ >= kMostExtraRounds) return false;
    for (const auto& [from, to] : cycle.handovers) allocator_.rename(from, to);
    extra_steps_ += cycle.steps;
    return true;
  }

 private:
  // A tensor in a private pool needs no block of the allocator's.
  void play_with_private_pools() {
    std::vector<Bytes> held(trace_.tensors.size());
    auto change = trace_.private_pools.begin();
    for (std::size_t index = 0; index < trace_.events.size(); ++index) {
      for (; change != trace_.private_pools.end() && change->event == index; ++change) {
        while (!allocator_.change_private_pools(change->bytes)) {
          if (!make_room(index, change->bytes)) return;
        }
      }
      const Event event = trace_.events[index];
      if (event.kind == Event::Kind::EmptyCache || !trace_.tensors[event.tensor].in_private_pool) {
        if (!play(index, index + 1)) return;
      } else if (const Bytes bytes = trace_.tensors[event.tensor].bytes;
                 event.kind != Event::Kind::Alloc) {
        count(event.tensor, -std::exchange(held[event.tensor], 0));
      } else if (bytes > 0) {
        count_block(index, event.tensor, held[event.tensor] = allocator_.round_request(bytes));
      }
    }
  }

  // After the device has refused `requested`. Returns false if that is the end.
  bool make_room(std::size_t index, Bytes requested) {
    if (when_full_ == WhenFull::Stop) {
      result_.oom = {index, requested, allocated_, allocator_.reserved(),
                     trace_.events[index].step + extra_steps_};
      return false;
    }
    allocator_.grow_capacity();
    return grew_ = true;
  }

  void count(TensorId tensor, Bytes change) {
    allocated_ += change;
    by_category_[static_cast<std::size_t>(trace_.tensors[tensor].category)] += change;
  }

  bool allocate(std::size_t index, TensorId id) {
    const TensorLabel& tensor = trace_.tensors[id];
    if (tensor.bytes == 0) return true;
    Bytes block = 0;
    while ((block = allocator_.allocate(id, tensor.bytes, tensor.stream)) == 0) {
      if (!make_room(index, allocator_.segment_for(tensor.bytes))) return false;
    }
    count_block(index, id, block);
    return true;
  }

  void count_block(std::size_t index, TensorId id, Bytes block) {
    count(id, block);
    if (allocated_ > result_.peak_allocated) {
      result_.peak_allocated = allocated_;
      result_.peak_event = index;
      result_.allocated_at_peak = by_category_;
    }
  }

  const Trace& trace_;
  CachingAllocator allocator_;
  WhenFull when_full_;
  Replay result_;
  Bytes allocated_ = 0;
  std::array<Bytes, kCategoryCount> by_category_{};
  bool grew_ = false;  // such a pass proves nothing, so it need not go on
  int extra_rounds_ = 0;
  int extra_steps_ = 0;
};

}  // namespace

Replay replay(const Trace& trace, const AllocatorConfig& config, Bytes capacity) {
  return Player(trace, config, capacity, WhenFull::Stop).result();
}

Replay pack(const Trace& trace, Bytes capacity) {
  Replay result;
  std::array<Bytes, kCategoryCount> by_category{};
  Bytes live = 0;
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const Event& event = trace.events[i];
    const TensorLabel& tensor = trace.tensors[event.tensor];
    if (event.kind == Event::Kind::EmptyCache || tensor.category == Category::Workspaces) continue;
    const Bytes change = event.kind == Event::Kind::Alloc ? tensor.bytes : -tensor.bytes;
    if (live + change > capacity && !result.oom) result.oom = {i, change, live, live, event.step};
    live += change;
    by_category.at(static_cast<std::size_t>(tensor.category)) += change;
    if (live <= result.peak_allocated) continue;
    result.peak_allocated = result.peak_reserved = live;
    result.peak_event = i;
    result.allocated_at_peak = by_category;
  }
  return result;
}

// A pass that starts from a larger capacity empties the cache later, and may fragment in another
// way. So only a pass that never had to grow proves its capacity.
Bytes smallest_capacity(const Trace& trace, const AllocatorConfig& config,
                        const Replay& unlimited) {
  Bytes capacity = unlimited.peak_allocated;
  for (int pass = 0; pass < kMostCapacityPasses && capacity < unlimited.peak_reserved; ++pass) {
    const Player player(trace, config, capacity, WhenFull::Grow);
    // With only as much as it reserved, the same requests are granted and refused.
    if (player.capacity() == capacity) return player.result().peak_reserved;
    capacity = player.capacity();
  }
  return unlimited.peak_reserved;
}

}  // namespace dryfit
