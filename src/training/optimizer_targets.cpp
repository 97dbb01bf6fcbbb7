#include "training/optimizer_targets.h"

#include <algorithm>

#include "core/error.h"
#include "core/pattern.h"
#include "core/text.h"
#include "job/optimizer_kinds.h"

namespace dryfit::training {
namespace {

using models::Module;
using models::Parameter;

bool is_plain_matrix(const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::Matrix && parameter.shape.rank() == 2;
}

// _setup_low_rank_optimizer and check_target_module_exists. GPT-2's Conv1D is no nn.Linear.
bool is_galore_target(const Job& job, const Module& module) {
  const bool is_conv1d = module.is_transposed || job.model.family == Family::Gpt2;
  if (module.role != Module::Role::Head && (module.role != Module::Role::Linear || is_conv1d))
    return false;
  const std::vector<std::string>& targets = job.optimizer_options.targets;
  return targets.empty() || std::ranges::any_of(targets, [&](const std::string& word) {
           return module.name().find(word) != std::string::npos ||
                  (is_regex(word) && matches_whole(word, module.name()));
         });
}

}  // namespace

void select_optimizer_targets(models::Model& model) {
  const Job& job = model.parts.job;
  const bool projects = kind_of(job.optimizer).projects;
  if (!projects && job.optimizer != Optimizer::Muon) return;
  bool matched = false;
  for (const Module& module : model.parts.modules) {
    if (projects ? !is_galore_target(job, module) : module.role == Module::Role::Head) continue;
    matched = true;
    for (const auto& parameter : module.layer->parameters)
      parameter->steps_as_matrix = is_plain_matrix(*parameter);
  }
  if (matched || job.optimizer_options.targets.empty()) return;
  throw Error(
      "--optim_target_modules: no linear layer of the model matches '{}'. Give a part of their "
      "names, such as attn or mlp.",
      printable(job.optimizer_options.targets.front()));
}

}  // namespace dryfit::training
