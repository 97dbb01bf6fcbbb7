#pragma once

#include "training/objectives/objective.h"

namespace dryfit::training {

// How the Trainer's micro-batches after the first get into the trace. The events are the same.
enum class Repeats : std::uint8_t { Copied, Simulated };

// The first micro-batch, forward and backward.
struct FirstPass {
  std::size_t first_operator = 0;
  std::size_t end_operator = 0;
  Bytes offloaded = 0;  // activations that went to the host and back
  Bytes pinned = 0;     // the host's blocks that held them
};

struct Trained {
  std::size_t events = 0;  // those after it only tear the job down
  Bytes predictions_on_host = 0;
  FirstPass pass;
};

// The first steps of the job's loop, the last of them as a cycle, and then its evaluation.
Trained train(Objective& objective, Repeats repeats);

// The Trainer's evaluation loop. Returns the bytes of predictions that end up on the host.
Bytes evaluate(Objective& objective, const Evaluation& evaluation);

}  // namespace dryfit::training
