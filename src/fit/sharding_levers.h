#pragma once

// What other levers share with those of sharding.

#include "fit/lever.h"

namespace dryfit {

// Packs 4-bit weights into `dtype`, which is to be the model's.
Change shardable_storage(const Start& start, DType dtype);

// How the model must be loaded for FSDP or ZeRO-3 to shard it. Absent where it cannot be.
std::optional<Changes> loading_for_shards(const Start& start);

// Beyond a micro-batch of one: more and more devices to a sequence, with the same sequences a step.
std::vector<Option> shared_sequences(const Start& start);

}  // namespace dryfit
