#pragma once

#include "models/model.h"

namespace dryfit::training {

// from_pretrained with a device_map: loads straight to the device, and
// quantises or dequantises each weight on arrival. It does nothing for another job.
void load_checkpoint(models::Model& model);

// The casts to fp32 that follow, as by prepare_model_for_kbit_training, and those back.
void upcast_loaded(models::Model& model);

}  // namespace dryfit::training
