#pragma once

// PEFT's LoRA layers. Each moves the module's own layer to a child, beside its adapters.

#include "job/job.h"
#include "models/layers.h"

namespace dryfit::training {

bool takes_adapter(const models::Module& module);

// lora.Linear and its variants for quantised layers, lora.Embedding and lora.Conv1d to Conv3d.
// These two return the new parameters.
std::array<models::Parameter*, 2> adapt_module(models::Modules& modules, models::Module& module,
                                               const Job& job, std::int64_t rank);

// lora.ParamWrapper: the adapter is added to the whole of `weight` at each call of its module.
std::array<models::Parameter*, 2> adapt_parameter(models::Modules& modules, models::Module& module,
                                                  models::Parameter& weight, std::int64_t rank,
                                                  const Job& job);

}  // namespace dryfit::training
