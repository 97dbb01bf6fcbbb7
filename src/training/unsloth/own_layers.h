#pragma once

#include "models/model.h"

namespace dryfit::training::unsloth {

// unsloth/models/llama.py and its relatives, which replace the forward pass of each block.
void replace_blocks(models::Model& model);

}  // namespace dryfit::training::unsloth
