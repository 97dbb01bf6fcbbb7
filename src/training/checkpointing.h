#pragma once

#include "models/model.h"

namespace dryfit::training {

// Of the innermost blocks that a forward pass runs.
struct BlockCount {
  std::int64_t all = 0;
  std::int64_t under_flag = 0;  // those that gradient_checkpointing takes one by one
};

// Turns on the job's gradient_checkpointing and dryfit.apply's. `count` fills as the model runs.
void apply_checkpointing(models::Model& model, BlockCount& count);

}  // namespace dryfit::training
