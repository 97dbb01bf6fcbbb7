#pragma once

// What Unsloth does to a model that has been loaded and given its adapters.

#include "models/model.h"

namespace dryfit::training {

void apply_unsloth(models::Model& model);

}  // namespace dryfit::training
