#pragma once

#include "job/job.h"

namespace dryfit {

// "ZeRO-2"; empty on one device.
std::string strategy_of(const Parallelism& parallel);

// The job in one line, so that a misreading shows: model, method, precision, batch, trainer and
// devices.
std::string summary_of(const Job& job, bool has_card);

}  // namespace dryfit
