#pragma once

#include "models/model.h"
#include "training/optimizers.h"

namespace dryfit::training {

// How the Trainer's micro-batches after the first get into the trace. The events are the same.
enum class Repeats : std::uint8_t { Copied, Simulated };

// The first steps of the job's loop, the last of them as a cycle.
void train(const models::Model& model, Updater& updater, Repeats repeats);

}  // namespace dryfit::training
