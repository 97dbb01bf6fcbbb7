#pragma once

#include "sim/autograd.h"

namespace dryfit::sim {

// torch.utils.checkpoint with use_reentrant=False: the graph is built, and what it would save is
// recomputed when backward first asks for any of it.
Tensors checkpoint(Block block, const Tensors& inputs);

// With use_reentrant=True: the block runs with no graph, and again inside a backward of its own.
Tensors reentrant_checkpoint(Block block, const Tensors& inputs);

}  // namespace dryfit::sim
