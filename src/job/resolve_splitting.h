#pragma once

// Sequences and layers that several devices share.

#include "job/defaults.h"

namespace dryfit {

// The sizes, before the engine is chosen.
void resolve_splitting(Defaults& defaults);

// Once the rest is known: what the libraries refuse, and what has not been checked against them.
void check_splitting(Defaults& defaults);

}  // namespace dryfit
