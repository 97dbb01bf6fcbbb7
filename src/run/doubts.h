#pragma once

// What a dry run did not reach, and what the virtual GPU cannot show.

#include "job/settings.h"
#include "plan/plan.h"
#include "run/notes.h"
#include "run/record.h"

namespace dryfit {

// Adds to an assessed plan. Whatever has no bound on its size is always a doubt. What has one is a
// doubt only if the job would not fit with so much less of the card.
void add_doubts(const Settings& settings, const Record& record, const Notes& notes,
                bool script_failed, Plan& plan);

}  // namespace dryfit
