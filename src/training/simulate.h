#pragma once

#include "job/job.h"
#include "models/attention.h"
#include "trace/trace.h"
#include "training/checkpointing.h"
#include "training/loop.h"

namespace dryfit {

// Logical elements: adapters included, tied weights once, quantised weights unpacked.
struct ParameterCount {
  std::int64_t total = 0;
  std::int64_t trainable = 0;
};

// The tensors that one machine's ranks hold in its RAM.
struct HostTensors {
  Bytes uncertain = 0;
  Bytes training = 0;
};

struct SimulatedJob {
  Trace trace;
  ParameterCount parameters;
  Bytes paged_bytes = 0;
  models::SdpaChoices sdpa;
  HostTensors host;
  training::FirstPass pass;
  training::BlockCount blocks;
  std::optional<VllmNeed> vllm;

  std::optional<Doubt> vllm_refusal(const Job& job) const {
    return vllm ? dryfit::vllm_refusal(*vllm, job.device.capacity) : std::nullopt;
  }
};

struct SimulationOptions {
  training::Repeats repeats = training::Repeats::Copied;
  bool retains_results = false;  // see sim::Simulation
};

// Loads the model and trains it into its steady state.
SimulatedJob simulate(const Job& job, SimulationOptions options = {});

// Of the model as its config has it, with no adapters.
std::int64_t count_parameters(const ModelConfig& config);

}  // namespace dryfit
