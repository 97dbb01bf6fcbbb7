#pragma once

#include "models/model.h"

namespace dryfit::training {

// Fuses the parts that Lora::kernels names, in each block where all their layers have adapters.
void apply_lora_kernels(models::Model& model);

}  // namespace dryfit::training
