#pragma once

#include "models/model.h"

namespace dryfit::training {

// What use_liger_kernel patches: the norms, the rotation, the MLP's gate, and the head with its
// loss.
void apply_liger(models::Model& model);

}  // namespace dryfit::training
