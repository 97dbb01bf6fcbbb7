#pragma once

// Those of ms-swift's rules and defaults that depend on the model or on the devices.

#include "job/defaults.h"

namespace dryfit {

// Before the task is chosen. For another framework, it refuses ms-swift's own flags.
void resolve_swift_model(Defaults& defaults);
// After the engine is chosen, and before the data.
void resolve_swift_trainer(Defaults& defaults);

}  // namespace dryfit
