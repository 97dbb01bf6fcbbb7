#pragma once

// Decides when ZeRO-3 gathers and releases each weight, as
// runtime/zero/partitioned_param_coordinator.py does.
//
// The first pass records the order in which modules ask for their weights. Later passes prefetch
// along that order, and hold on to a weight that will be needed again soon.

#include <span>

#include "training/shards.h"

namespace dryfit::training {

class Coordinator {
 public:
  using Request = std::span<const std::size_t>;  // places among the weights

  Coordinator(const Job& job, const Zero& zero, const Parameters& weights);

  void begin_pass();
  void fetch(Request request);
  void prefetch();  // as every module does on entry, with or without weights
  void release(Request request);
  void release_all();
  const sim::Tensor& whole(std::size_t place) const { return weights_[place].whole; }

 private:
  struct Weight {
    const models::Parameter* parameter;
    std::int64_t elements;
    bool persistent;
    int users = 0;
    sim::Tensor whole;
    sim::Tensor arriving;         // the buffer of a gather of several weights
    std::size_t fetched_for = 0;  // the latest use for which it has been asked, from 1
    std::vector<std::size_t> uses;

    bool is_absent() const { return !whole && !arriving; }
  };

  void gather(const std::vector<std::size_t>& wanted);
  sim::Tensor make_whole(const Weight& weight) const;
  bool is_needed_soon(const Weight& weight) const;

  const Job& job_;
  const Zero& zero_;
  StreamId stream_;
  std::vector<Weight> weights_;
  std::vector<std::size_t> order_;          // the weight of each use
  std::vector<std::int64_t> passed_ = {0};  // elements asked for before each use
  bool recorded_ = false;
  std::size_t used_ = 0;
  std::size_t queued_ = 0;
  std::int64_t gathered_elements_ = 0;
};

}  // namespace dryfit::training
