#pragma once

#include <memory>

#include "models/model.h"
#include "sim/offload.h"

namespace dryfit::training {

// TRL's get_act_offloading_ctx_manager, which is on for as long as the result lives. That is null
// where the job does not ask for it.
std::unique_ptr<sim::SavedTensorHooks> offload_activations(models::Model& model);

}  // namespace dryfit::training
