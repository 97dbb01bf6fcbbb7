#pragma once

#include "models/model.h"

namespace dryfit::training {

// Marks the weights that Muon or GaLore step as matrices. Throws Error where the job names GaLore's
// and none matches.
void select_optimizer_targets(models::Model& model);

}  // namespace dryfit::training
