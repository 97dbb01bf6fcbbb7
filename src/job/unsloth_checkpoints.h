#pragma once

// Unsloth loads its own copy of a model that it knows, whichever name it is given.

#include "job/defaults.h"

namespace dryfit {

// get_model_name. It changes the job's model into the one that is loaded.
void load_unsloth_copy(Defaults& defaults);

}  // namespace dryfit
