#pragma once

#include "memory/breakdown.h"
#include "trace/snapshot.h"

namespace dryfit {

struct SnapshotReview {
  struct Tensor {
    Bytes bytes = 0;
    std::string line;
    Phase phase = Phase::Unknown;
  };

  // The same requests, replayed under other settings.
  struct Setting {
    std::string alloc_conf;
    Bytes reserved = 0;             // with no limit
    std::optional<bool> gets_past;  // the request that failed, on the same card
  };

  struct Growth {
    std::int64_t steps = 0;
    Bytes each_step = 0;
    std::vector<Share> lines;  // bytes a step
  };

  int device = 0;
  std::vector<int> devices;
  bool has_history = false;
  bool is_exact = false;  // whether replays are
  Bytes peak_requested = 0;
  Bytes peak_reserved = 0;
  Phase phase = Phase::Unknown;  // of the failure, or else of the peak
  std::optional<Tensor> failed;
  std::optional<Bytes> room;  // at that failure

  // At the peak, largest first.
  std::vector<Tensor> tensors;
  std::vector<Share> lines;
  std::vector<Share> phases;

  std::vector<Setting> settings;  // its own first
  std::optional<Growth> growth;   // absent where no steps can be told apart
};

SnapshotReview review_snapshot(const Snapshot& snapshot);

// By the rarest stack that recurs at an even pace.
std::optional<SnapshotReview::Growth> find_growth(const Snapshot& snapshot);

// Of a tensor, for reports.
std::string line_of(const Snapshot& snapshot, TensorId tensor);

}  // namespace dryfit
