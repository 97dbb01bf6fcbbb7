#include "training/simulate.h"

#include "job/releases.h"
#include "sim/checkpoint.h"
#include "training/adapters.h"
#include "training/liger.h"
#include "training/loop.h"
#include "training/quantisation.h"

namespace dryfit {
namespace {

using models::Parameter;

constexpr std::size_t kAmpleTensorsPerLayer = 800;

// In the order of a training script: load, adapt, patch, and move what is still on the host.
void prepare(models::Model& model) {
  const Job& job = model.parts.job;
  if (job.quantisation != Quantisation::None) training::load_quantised(model);
  if (job.upcast != Upcast::None) training::upcast_unquantised(model);
  training::add_adapters(model);
  training::select_trainable(model);
  if (job.liger) training::apply_liger(model);
  if (job.checkpointing != Checkpointing::Off) {
    const bool reentrant = job.checkpointing == Checkpointing::Reentrant;
    models::Hooks& hooks = model.parts.hooks;
    hooks.run_block = reentrant ? sim::reentrant_checkpoint : sim::checkpoint;
    // Transformers 4 leaves this to the script, whose adapters get no gradient without it.
    hooks.embeddings_require_grad = reentrant || job.transformers >= transformers_since::kVersion5;
  }
  for (Parameter* parameter : model.parts.modules.parameters()) parameter->move_to_device();
}

ParameterCount count(const std::vector<Parameter*>& parameters) {
  ParameterCount counted;
  for (const Parameter* parameter : parameters) {
    if (parameter->kind == Parameter::Kind::Buffer) continue;
    counted.total += parameter->shape.numel();
    if (parameter->trainable) counted.trainable += parameter->shape.numel();
  }
  return counted;
}

}  // namespace

SimulatedJob simulate(const Job& job, training::Repeats repeats) {
  sim::Simulation simulation({job.device.capability, job.device.multiprocessors, job.torch});
  simulation.reserve(kAmpleTensorsPerLayer * job.model.sliding_layers.size());
  SimulatedJob result;

  {
    models::Model model(job);
    prepare(model);
    const std::vector<Parameter*> parameters = model.parts.modules.parameters();
    training::Updater updater(job, parameters);
    training::train(model, updater, repeats);

    result = {{}, count(parameters), updater.paged_bytes(), model.parts.attention.choices};
  }
  // Tearing the model down is no part of the job.
  simulation.trace.events.resize(simulation.trace.cycles.back().end);
  result.trace = std::move(simulation.trace);
  return result;
}

std::int64_t count_parameters(const ModelConfig& config) {
  sim::Simulation simulation({});
  const Job job = {.model = config, .task = config.task};
  return count(models::Model(job).parts.modules.parameters()).total;
}

}  // namespace dryfit
