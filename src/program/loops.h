#pragma once

#include "program/syntax.h"

namespace dryfit::program {

// Whether a loop gathers a tensor in each round, and runs only operators that its index cannot
// change: it just selects with it. Mamba 1's loop over tokens is one.
bool has_alike_rounds(const Statement& each);

}  // namespace dryfit::program
