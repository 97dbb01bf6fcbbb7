#include "memory/varied_replay.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "memory/replay.h"
#include "trace/cycles.h"

namespace dryfit {
namespace {

using Request = ElasticTrace::Request;

// These were chosen on simulated jobs, for the fewest deaths at a given loss of length.
constexpr std::int64_t kMostBatches = 192;
constexpr std::int64_t kFewestBatches = 24;
constexpr std::int64_t kFewestStepsOfAnOrder = 4;
constexpr std::int64_t kFewestBatchesOfAnOrder = 5;
constexpr double kShareOfFullBatches = 0.4;
constexpr double kShortest = 0.15;
constexpr double kLeanToLong = 1.5;
constexpr double kAllowanceForOtherHoles = 0.25;
// An order seldom leaves the largest hole at its very largest, so this much of it covers others.
constexpr double kSpareInTheLargestHole = 0.1;
// Of the tensors that grow, for a search that stops halfway. It doubles as the search halves.
constexpr double kAllowanceForStopping = 0.02;

constexpr Lengths kFull = {1, 1};

Bytes share_of(Bytes bytes, double share) {
  return static_cast<Bytes>(static_cast<double>(bytes) * share);
}

// A shortened step has only the micro-batches that differ from each other.
enum class Accumulation : std::uint8_t { Whole, Shortened };

// One run of a job from loading, a step at a time.
class Training {
 public:
  // Called when the device refuses a request. Returns whether to ask again.
  using OnRefusal = std::function<bool(CachingAllocator&, const Request&)>;

  Training(const ElasticTrace& elastic, const AllocatorConfig& config, Bytes room,
           Accumulation accumulation, std::function<Lengths()> next_batch, OnRefusal on_refusal)
      : elastic_(elastic),
        trace_(elastic.trace()),
        cycle_(trace_.cycles.back()),
        allocator_(config, room - elastic.small_pools(), trace_.tensors.size()),
        sizes_(elastic.sizes_at(kFull)),
        accumulation_(accumulation),
        next_batch_(std::move(next_batch)),
        on_refusal_(std::move(on_refusal)) {}

  bool step() {
    if (steps_++ == 0) {
      return walk(*this, 0, cycle_.begin, {trace_.cycles.begin(), trace_.cycles.end() - 1});
    }
    if (steps_ > 2) hand_over(cycle_);
    return walk(*this, cycle_.begin, cycle_.end, cycle_.inner);
  }

  // After the second step or a later one. What it leaves alive goes, as when training goes on.
  bool evaluate() {
    if (!play(cycle_.end, trace_.events.size())) return false;
    for (const Request& request : elastic_.requests(cycle_.end, trace_.events.size())) {
      if (request.kind == Event::Kind::Alloc) allocator_.free(request.tensor);
    }
    return true;
  }

  std::int64_t steps() const { return steps_; }

  // What walk() asks of a player.
  bool play(std::size_t begin, std::size_t end) {
    for (const Request& request : elastic_.requests(begin, end)) {
      if (request.kind == Event::Kind::Free) {
        allocator_.free(request.tensor);
      } else if (request.kind == Event::Kind::Alloc) {
        if (request.starts_batch) sizes_ = elastic_.sizes_at(next_batch_());
        while (allocator_.allocate(request.tensor, sizes_[request.size], request.stream) == 0) {
          if (!on_refusal_(allocator_, request)) return false;
        }
      } else if (request.kind == Event::Kind::FreeDeferred) {
        allocator_.defer_free(request.tensor);
      } else {
        allocator_.empty_cache();
      }
    }
    return true;
  }
  std::int64_t mark() const { return steps_; }
  bool again(const Cycle& micro_batch, std::int64_t /*mark*/) {
    if (accumulation_ == Accumulation::Shortened) return false;
    hand_over(micro_batch);
    return true;
  }

 private:
  void hand_over(const Cycle& cycle) {
    for (const auto& [from, to] : cycle.handovers) allocator_.rename(from, to);
  }

  const ElasticTrace& elastic_;
  const Trace& trace_;
  const Cycle& cycle_;  // a step
  CachingAllocator allocator_;
  std::vector<Bytes> sizes_;
  Accumulation accumulation_;
  std::function<Lengths()> next_batch_;
  OnRefusal on_refusal_;
  std::int64_t steps_ = 0;
};

class Orders {
 public:
  Orders(const ElasticTrace& elastic, const AllocatorConfig& config)
      : elastic_(elastic), config_(config) {
    count_live_tensors();
    device_ = live_;
  }

  void play_one() {
    bool is_full = false;
    bool is_first_step = true;
    const std::int64_t enough = batches_ + kFewestBatchesOfAnOrder;
    const auto next_batch = [&] {
      ++batches_;
      is_full = !is_first_step && uniform() < kShareOfFullBatches;
      return is_full ? kFull : Lengths{any_length(), any_length()};
    };
    Training training(elastic_, config_, device_, Accumulation::Shortened, next_batch,
                      [&](CachingAllocator& allocator, const Request& request) {
                        grow(allocator, request);
                        return true;
                      });
    training.step();
    is_first_step = false;
    training.step();
    training.evaluate();
    // It ends on a full batch, which is what shows the holes.
    while (training.steps() < kFewestStepsOfAnOrder || batches_ < enough || !is_full) {
      const std::int64_t before = batches_;
      training.step();
      if (batches_ == before) next_batch();  // none of the step's tensors is large
    }
    training.evaluate();
  }

  std::int64_t batches() const { return batches_; }
  std::size_t event() const { return device_ > with_largest_hole_ ? refused_ : largest_hole_at_; }

  // More orders can only raise it.
  Bytes need() const {
    const Bytes beyond = std::max<Bytes>(device_ - with_largest_hole_, 0);
    const Bytes unbounded = other_holes_ + beyond - share_of(largest_hole_, kSpareInTheLargestHole);
    return with_largest_hole_ + beyond +
           share_of(std::max<Bytes>(unbounded, 0), kAllowanceForOtherHoles);
  }

  Bytes allowance_for_the_rest() const {
    const double left = static_cast<double>(std::max<std::int64_t>(kMostBatches - batches_, 0));
    const Bytes exposed = std::max(config_.expandable_segments ? 0 : growing_, device_ - live_);
    return share_of(exposed, kAllowanceForStopping * left / static_cast<double>(batches_));
  }

 private:
  // Oversize blocks are never split, and expandable segments give back the pages of a hole.
  void count_live_tensors() {
    const std::vector<Bytes> sizes = elastic_.sizes_at(kFull);
    Bytes live = elastic_.small_pools();
    Bytes growing = 0;
    Bytes hole = 0;
    for (const Request& request : elastic_.requests(0, elastic_.trace().events.size())) {
      if (request.kind != Event::Kind::Alloc && request.kind != Event::Kind::Free) continue;
      const Bytes size = sizes[request.size];
      const Bytes change = request.kind == Event::Kind::Alloc ? size : -size;
      live += change;
      if (elastic_.grows(request)) growing += change;
      if (request.kind == Event::Kind::Free) continue;
      if (elastic_.grows(request) && !config_.expandable_segments)
        hole = std::max(hole, std::min(size, config_.max_split));
      live_ = std::max(live_, live);
      growing_ = std::max(growing_, growing);
      // A hole that is large enough for the request is no loss.
      if (const Bytes need = live + std::min(hole, size); need > with_largest_hole_) {
        with_largest_hole_ = need;
        largest_hole_ = std::min(hole, size);
        largest_hole_at_ = request.event;
      }
    }
  }

  void grow(CachingAllocator& allocator, const Request& request) {
    allocator.grow_capacity();
    device_ = allocator.capacity() + elastic_.small_pools();
    other_holes_ = std::max(other_holes_, device_ - live_ - allocator.largest_hole());
    refused_ = request.event;
  }

  // The standard fixes an engine's numbers, and not those of a distribution.
  double uniform() { return std::ldexp(static_cast<double>(engine_()), -32); }
  double any_length() { return 1 - (1 - kShortest) * std::pow(uniform(), kLeanToLong); }

  const ElasticTrace& elastic_;
  const AllocatorConfig& config_;
  std::mt19937 engine_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a plan is the same each time
  Bytes live_ = 0;       // the most, at the full length
  Bytes growing_ = 0;    // the same, of the tensors that grow with the length
  Bytes with_largest_hole_ = 0;
  Bytes largest_hole_ = 0;
  std::size_t largest_hole_at_ = 0;
  Bytes device_ = 0;
  Bytes other_holes_ = 0;
  std::size_t refused_ = 0;
  std::int64_t batches_ = 0;
};

}  // namespace

VariedNeed varied_need(const ElasticTrace& elastic, const AllocatorConfig& config, Bytes room,
                       Wanted wanted) {
  Orders orders(elastic, config);
  Bytes need = kUnlimited;
  while (need > room || need == kUnlimited) {
    const bool has_figure = orders.batches() >= kFewestBatches;
    if (orders.batches() >= kMostBatches) break;
    if (orders.need() > room && (has_figure || wanted == Wanted::Verdict)) break;
    orders.play_one();
    if (orders.batches() >= kFewestBatches)
      need = std::min(need, orders.need() + orders.allowance_for_the_rest());
  }
  return {need, orders.event()};
}

std::int64_t steps_survived(const ElasticTrace& elastic, const AllocatorConfig& config, Bytes room,
                            std::int64_t steps, const std::function<Lengths()>& next_batch) {
  Training training(elastic, config, room, Accumulation::Whole, next_batch,
                    [](CachingAllocator&, const Request&) { return false; });
  while (training.steps() < steps) {
    if (!training.step()) return training.steps() - 1;
  }
  return steps;
}

}  // namespace dryfit
