#pragma once

// What a record lacks, and what a report must say, because the script generated text.

#include <vector>

#include "plan/plan.h"
#include "run/notes.h"
#include "run/record.h"

namespace dryfit {

class Generation {
 public:
  // Completes a labelled record: it names vLLM's tensors, and puts back the rounds that were
  // skipped.
  Generation(Record& record, const Notes& notes);

  std::vector<Doubt> doubts(const Plan& assessed) const;
  std::vector<Assumption> assumptions() const;

 private:
  const Record& record_;
  const Notes& notes_;
  std::int64_t skipped_ = 0;  // rounds
  Bytes unrestored_ = 0;      // the largest cache whose growth could not be replayed
};

}  // namespace dryfit
