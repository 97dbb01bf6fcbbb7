#pragma once

// The job as a dry run saw it, in words.

#include <string>

#include "run/record.h"
#include "run/run.h"

namespace dryfit {

// Such as "sft" or "dpo", from the trainer's class. Any other loop counts as "sft".
std::string method_of(const ScriptJob& job);

// The line under the verdict. `cards` is how many the process used.
std::string summary_of(const Record& record, const Seen& seen, const Device& card, int cards);

}  // namespace dryfit
