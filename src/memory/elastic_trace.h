#pragma once

// A trace whose tensors can be sized for batches of any length up to the longest, so that a step
// of another length costs a replay and no simulation.
//
// The same job is simulated once more on shorter texts. A tensor's two sizes give the power of the
// length with which it grows: 0 for a weight, 1 for an activation, 2 for a mask.

#include <array>
#include <span>
#include <vector>

#include "trace/trace.h"

namespace dryfit {

// Of a batch, as shares of the longest: the text that a model reads, and what a decoder writes.
using Lengths = std::array<double, 2>;

class ElasticTrace {
 public:
  // The job's trace with one of the two lengths cut to `share` of what it was.
  struct Shorter {
    const Trace* trace = nullptr;
    double share = 1;
  };

  // An event of the large pools.
  struct Request {
    std::uint32_t event = 0;
    TensorId tensor = 0;
    std::uint32_t size = 0;  // index into sizes_at()
    Event::Kind kind = Event::Kind::Alloc;
    StreamId stream = 0;
    bool starts_batch = false;
  };

  // `trace` must outlive it, and the shorter ones need not.
  ElasticTrace(const Trace& trace, const std::array<Shorter, 2>& shorter);

  const Trace& trace() const { return *trace_; }
  std::span<const Request> requests(std::size_t begin_event, std::size_t end_event) const;
  std::vector<Bytes> sizes_at(const Lengths& lengths) const;
  bool grows(const Request& request) const {
    return growths_[request.size].powers != std::array<double, 2>{};
  }
  // The most that the small pools hold. Their tensors cannot move a large block, and are left out.
  Bytes small_pools() const { return small_pools_; }

 private:
  struct Growth {
    Bytes bytes = 0;
    std::array<double, 2> powers{};
  };

  const Trace* trace_;
  std::vector<Request> requests_;
  std::vector<Growth> growths_;
  Bytes small_pools_ = 0;
};

// Whether the same operators make the same tensors, whatever their sizes.
bool have_same_tensors(const Trace& one, const Trace& other);

}  // namespace dryfit
