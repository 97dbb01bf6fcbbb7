#pragma once

#include "models/model.h"

namespace dryfit::training {

// Replaces a causal model's head and loss by the job's, which never holds all logits at once.
void apply_loss(models::Model& model);

// Whether this is an evaluation that hands its logits on, and so has to make them whole.
inline bool needs_whole_logits(const Job& job) {
  return !sim::state().training && job.evaluation && job.evaluation->kept != Evaluation::Kept::Loss;
}

}  // namespace dryfit::training
