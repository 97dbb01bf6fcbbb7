#pragma once

#include "job/job.h"
#include "models/layers.h"

namespace dryfit::training {

// What a LoraConfig selects in a model, each in the model's order.
struct LoraTargets {
  struct Bare {
    models::Module* module;
    models::Parameter* weight;
    std::int64_t rank;
  };

  std::vector<models::Module*> modules;
  std::vector<Bare> parameters;
  std::vector<models::Module*> saved;  // each with tensors of its own
};

// Throws an Error where PEFT would, and for a flag's name that matches nothing.
LoraTargets find_lora_targets(models::Modules& modules, const Job& job);

// Throws an Error that names the layer whose name is most like `word`.
[[noreturn]] void refuse_unmatched(models::Modules& modules, std::string_view setting,
                                   const std::string& word);

}  // namespace dryfit::training
