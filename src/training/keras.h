#pragma once

#include "models/model.h"

namespace dryfit::training {

// Keras's quantize("int8") and enable_lora, which differ from bitsandbytes and PEFT.
void apply_keras_methods(models::Model& model);

}  // namespace dryfit::training
