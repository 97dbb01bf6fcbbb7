#pragma once

// Decides when ZeRO-3 gathers and releases each weight, as
// runtime/zero/partitioned_param_coordinator.py does.
//
// One pass records the order in which modules are entered, forward and backward. Later passes
// prefetch along that order, and hold on to a weight that will be needed again soon. A pass that
// takes another way drops the record.

#include <memory>

#include "training/shards.h"

namespace dryfit::training {

class Coordinator {
 public:
  using Places = std::vector<std::size_t>;  // among the weights, in order

  struct Submodule {
    Places weights;     // its own, and others' that it has been seen to read
    Places recomputed;  // frozen ones that a checkpoint fetched during its backward
  };

  Coordinator(const Job& job, const Zero& zero, const Parameters& weights);

  bool is_recording() const { return record_ == Record::Recording; }
  void reset_step();
  void fetch(Submodule& module, bool forward);
  void release(Submodule& module, bool forward);
  // ZeROOrderedDict: a weight that is read while absent is the reader's too from then on.
  void read(std::size_t place, Submodule& reader);
  // Also releases the modules whose inputs needed no gradient. Only persistent weights stay.
  void end_backward();
  void release_all();
  void gather_persistent();

 private:
  enum class Record : std::uint8_t { Invalid, Recording, Complete };

  struct Gather {
    Places weights;  // that have yet to be copied out
    sim::Tensors buffers;
  };

  struct Weight {
    const models::Parameter* parameter;
    std::int64_t elements;
    bool persistent;
    std::vector<const Submodule*> users;
    sim::Tensor whole;
    std::shared_ptr<Gather> in_flight;
    std::int64_t fetched_for = -1;   // the latest step for which it has left the queue
    std::vector<std::int64_t> uses;  // steps

    bool is_absent() const { return !whole && !in_flight; }
  };

  struct Use {
    std::size_t place;
    std::int64_t step;
  };

  void follow(const Submodule& module);
  void complete_record();
  void gather(const Places& wanted);
  void make_whole(Weight& weight, StreamId stream);
  void wait_for(Weight& weight);
  void land_all();
  void prefetch();
  bool is_needed_soon(const Weight& weight) const;
  void partition(Weight& weight);

  const Job& job_;
  const Zero& zero_;
  StreamId stream_;
  std::vector<Weight> weights_;
  Record record_ = Record::Invalid;
  std::vector<const Submodule*> order_;
  std::vector<Use> queue_;
  std::vector<std::int64_t> passed_;  // elements asked for before each step
  std::vector<Submodule*> in_backward_;
  std::int64_t step_ = 0;
  std::size_t queued_ = 0;
  std::int64_t available_elements_ = 0;
};

}  // namespace dryfit::training
