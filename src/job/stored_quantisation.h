#pragma once

// How a checkpoint that is already quantised is loaded for training. docs/quantised.md has the
// rules.

#include "job/defaults.h"

namespace dryfit {

// Before all else: a bitsandbytes checkpoint sets the settings that would have made it.
void adopt_stored_bitsandbytes(Defaults& defaults);

// Once the dtype is known, and before the adapters are.
void resolve_stored_quantisation(Defaults& defaults);

}  // namespace dryfit
