#pragma once

#include "models/model.h"

namespace dryfit::training {

// get_peft_model: freezes the model, and wraps the job's targets and modules to save.
// Throws Error for a name that matches nothing, with the nearest one.
void add_adapters(models::Model& model);

// Makes the job's `trainable_modules` trainable, and without adapters freezes the rest.
void select_trainable(models::Model& model);

}  // namespace dryfit::training
