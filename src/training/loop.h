#pragma once

#include "models/model.h"
#include "training/optimizers.h"

namespace dryfit::training {

// Runs the job's loop. The trace's last cycle is its steady step.
void train(const models::Model& model, Updater& updater);

}  // namespace dryfit::training
