#pragma once

// What use_liger_kernel changes in a model, from data/liger.json.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"

namespace dryfit {

struct LigerPatches {
  enum class Kernel : std::uint8_t {
    RmsNorm,
    RmsNormInPlace,  // its gradient overwrites the one that it is given
    LayerNorm,
    GatedMlp,
    GeluGatedMlp,
    FusedGatedMlp,  // with one matrix for the gate and the up projection
    Experts,
  };

  // By a module's name with * for each number.
  std::vector<std::pair<std::string, Kernel>> modules;
  bool rotates = false;
  bool fuses_loss = false;
  bool has_unfused_loss = false;      // the switch cross_entropy reaches the model's loss
  bool prefers_unfused_loss = false;  // and is on unless it is turned off
  // Patches that are planned as the stock code: those for which that needs more, and the others.
  std::vector<std::string> bounded;
  std::vector<std::string> unknown;

  // None where its switch is off.
  std::optional<Kernel> kernel_for(std::string_view module, const LigerSwitches& on) const;
};

// Null where Liger has no kernels for the model.
const LigerPatches* liger_patches(const ModelConfig& model);

// What there is to say of a job that uses Liger.
Diagnostics liger_diagnostics(const ModelConfig& model);

}  // namespace dryfit
