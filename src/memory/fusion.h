#pragma once

// What a compiler that sees the whole step makes of a trace.
//
// - Matrix products, reductions and gradients of weights are stored.
// - Any other operator is fused into each of its consumers, unless it would hold on to more than it
//   stands for: two stored operands of its own size, or one that is larger.
// - A stored tensor lives until the last operator that reads it, fused or not.
// - Weights and the optimizer's state are donated, so they exist once.

#include "trace/trace.h"

namespace dryfit {

// Every pass must have its operators, as under Repeats::Simulated. The result has no cycles.
void fuse(Trace& trace);

// Grows each tensor to whole TPU tiles, in the layout that wastes least.
void pad_to_tiles(Trace& trace);

}  // namespace dryfit
