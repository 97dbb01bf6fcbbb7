#pragma once

#include "job/job.h"
#include "job/settings.h"

namespace dryfit {

// Fills in every default, and notes those that move the answer. Throws Error where settings
// contradict each other or the model.
Job resolve_job(const Settings& settings, ModelConfig model, Device device, std::int64_t ranks = 1);

// Gives `card` the user's --outside_memory, or else the usual range, which is an assumption. An
// engine such as DeepSpeed starts NCCL even on one device.
std::optional<Assumption> settle_outside_memory(const Settings& settings, std::int64_t ranks,
                                                Device& card, bool has_engine = false);

}  // namespace dryfit
