#pragma once

#include <map>
#include <mutex>

#include "fit/lever.h"
#include "plan/plan.h"
#include "sources/job_sources.h"

namespace dryfit {

// What must be left of a card, beyond the verdict's own allowance.
struct Margin {
  double share = 0;  // of the room that PyTorch has
  Bytes bytes = 0;
  // In its place, for a job whose fragmentation the plan follows only roughly.
  double share_if_rough = share;

  Bytes of(const Job& job, bool rough = false) const {
    const Bytes room = std::max<Bytes>(job.device.capacity - job.device.outside.typical, 0);
    return bytes + static_cast<Bytes>((rough ? share_if_rough : share) * static_cast<double>(room));
  }
};

struct Trial {
  bool valid = false;     // it resolves, and with no new failure or doubt
  bool fits = false;      // with the margin, on the device and on the host
  double cost = 1;        // its step's time, over that of the job as it is
  Bytes peak = 0;         // of live tensors
  std::int64_t work = 0;  // events simulated and replayed
};

// Runs one job with changes, and remembers the results. Threads may share it.
class Trials {
 public:
  Trials(const JobSources& sources, const ModelConfig& model, Margin margin);

  const Start& start() const { return start_; }
  const JobSources& sources() const { return sources_; }

  // Absent where the changes are not valid. It simulates nothing.
  std::optional<Job> job_with(const Changes& changes) const;
  Trial run(const Changes& changes);
  Plan plan(const Changes& changes) const;

 private:
  Trial judge(Job job, const SimulatedJob& simulated) const;

  const JobSources& sources_;
  const ModelConfig& model_;
  Margin margin_;
  Start start_;
  double time_ = 0;
  std::mutex mutex_;
  std::map<std::string, Trial> done_;
};

}  // namespace dryfit
