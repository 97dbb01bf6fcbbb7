#pragma once

#include "models/model.h"

namespace dryfit::training {

// from_pretrained with bitsandbytes: loads straight to the device, and quantises each linear layer
// but the head on arrival.
void load_quantised(models::Model& model);

// prepare_model_for_kbit_training's cast of everything else to fp32, and TRL's cast back.
void upcast_unquantised(models::Model& model);

}  // namespace dryfit::training
