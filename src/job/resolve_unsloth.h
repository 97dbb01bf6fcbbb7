#pragma once

// Unsloth's choices that depend on the model and the card.

#include "job/defaults.h"

namespace dryfit {

// Before every other stage.
void suggest_for_unsloth(Defaults& defaults);
// Once the method and the objective are known.
void resolve_unsloth(Defaults& defaults);

}  // namespace dryfit
