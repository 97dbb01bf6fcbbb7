#pragma once

#include "models/model.h"

namespace dryfit::training {

// from_pretrained with a device_map: loads straight to the device, and
// quantises or dequantises each weight on arrival. It does nothing for another job.
void load_checkpoint(models::Model& model);

// prepare_model_for_kbit_training's cast of everything else to fp32, and TRL's cast back.
void upcast_unquantised(models::Model& model);

}  // namespace dryfit::training
