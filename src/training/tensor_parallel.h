#pragma once

#include "models/model.h"

namespace dryfit::training {

// Leaves this rank's part of each layer that tensor parallelism splits, with the hooks that join
// the parts' results.
void split_layers(models::Model& model);

}  // namespace dryfit::training
