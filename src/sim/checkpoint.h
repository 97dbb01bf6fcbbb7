#pragma once

#include "sim/autograd.h"

namespace dryfit::sim {

// torch.utils.checkpoint with use_reentrant=False: the graph is built, and what it would save is
// recomputed when backward first asks for any of it.
Tensor checkpoint(Block block, const BlockInputs& inputs);

// With use_reentrant=True: the block runs with no graph, and again inside a backward of its own.
Tensor reentrant_checkpoint(Block block, const BlockInputs& inputs);

}  // namespace dryfit::sim
