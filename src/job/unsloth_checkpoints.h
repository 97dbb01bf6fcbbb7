#pragma once

// Unsloth loads its own copy of a model that it knows, whichever name it is given.

#include "job/defaults.h"

namespace dryfit {

// These two take a name in lower case, with no publisher. Unsloth's copies of some of Phi's models
// are rewritten as Llama, with their projections apart.
bool is_rewritten_as_llama(const std::string& name);
// Of a model with the same sizes. It is the name itself where none is known.
std::string name_of_twin(const std::string& name);

// get_model_name. It changes the job's model into the one that is loaded. Without Unsloth,
// it only doubts a dynamic copy whose config was not read.
void load_unsloth_copy(Defaults& defaults);

}  // namespace dryfit
