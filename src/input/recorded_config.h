#pragma once

#include "job/model_config.h"
#include "store/store.h"

namespace dryfit {

// Fills in what a program and the config say of a model. Throws program::OutsideGuards.
void read_recorded(const store::ProgramPtr& program, const nlohmann::json& config,
                   ModelConfig& model);

}  // namespace dryfit
