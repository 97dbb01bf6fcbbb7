#pragma once

#include "models/model.h"

namespace dryfit::training {

// What use_liger_kernel patches: norms, the rotation, MLPs, experts, and the head with its loss.
void apply_liger(models::Model& model);

}  // namespace dryfit::training
