#pragma once

// What each value of `optim` is made of.

#include <algorithm>
#include <array>

#include "core/bytes.h"
#include "job/techniques.h"

namespace dryfit {

struct OptimizerKind {
  enum class Rule : std::uint8_t {
    AdamW,  // PyTorch's, a term at a time for all parameters
    FusedAdamW,
    LoopedAdamW,  // a parameter at a time
    Adafactor,
    Sgd,
    RmsProp,
    Adagrad,
    ScheduleFree,
    Muon,
    Bitsandbytes,
    Torchao,
  };

  Rule rule = Rule::AdamW;
  // These two are for the rules that come in several forms.
  int moments = 2;
  int bits = 32;
  bool paged = false;
  bool projects = false;   // GaLore
  bool layerwise = false;  // it steps in backward
};

inline const OptimizerKind& kind_of(Optimizer optimizer) {
  using enum OptimizerKind::Rule;
  static constexpr auto kKinds = std::to_array<OptimizerKind>({
      {.rule = AdamW},
      {.rule = FusedAdamW},
      {.rule = Bitsandbytes, .bits = 8},
      {.rule = Bitsandbytes, .bits = 8, .paged = true},
      {.rule = Bitsandbytes, .paged = true},
      {.rule = Adafactor},
      {.rule = Sgd},
      {.rule = Torchao, .bits = 8},
      {.rule = Torchao, .bits = 4},
      // Lion
      {.rule = Bitsandbytes, .moments = 1},
      {.rule = Bitsandbytes, .moments = 1, .bits = 8},
      {.rule = Bitsandbytes, .moments = 1, .paged = true},
      {.rule = Bitsandbytes, .moments = 1, .bits = 8, .paged = true},
      // AdEMAMix
      {.rule = Bitsandbytes, .moments = 3},
      {.rule = Bitsandbytes, .moments = 3, .bits = 8},
      {.rule = Bitsandbytes, .moments = 3, .paged = true},
      {.rule = Bitsandbytes, .moments = 3, .bits = 8, .paged = true},
      // RMSprop
      {.rule = Bitsandbytes, .moments = 1},
      {.rule = Bitsandbytes, .moments = 1, .bits = 8},
      {.rule = RmsProp},
      {.rule = Adagrad},
      {.rule = ScheduleFree},
      {.rule = ScheduleFree, .moments = 1},
      {.rule = Muon},
      {.rule = LoopedAdamW, .projects = true},
      {.rule = Bitsandbytes, .bits = 8, .projects = true},
      {.rule = Adafactor, .projects = true},
      {.rule = LoopedAdamW, .projects = true, .layerwise = true},
      {.rule = Bitsandbytes, .bits = 8, .projects = true, .layerwise = true},
      {.rule = Adafactor, .projects = true, .layerwise = true},
  });
  static_assert(kKinds.size() == static_cast<std::size_t>(Optimizer::LayerwiseGaloreAdafactor) + 1);
  return kKinds.at(static_cast<std::size_t>(optimizer));
}

// What cuSOLVER typically takes for GaLore's SVD of an fp32 matrix. One that is not square is first
// reduced by QR. docs/workspaces.md has the basis, and vgpu/cusolver.cpp the same estimate.
inline Bytes svd_workspace(std::int64_t rows, std::int64_t columns) {
  const std::int64_t side = std::min(rows, columns);
  const std::int64_t for_qr = rows == columns ? 0 : std::max(48 * kMiB, 32 * kMiB + 8192 * side);
  return size_of(DType::Float32) * (rows * columns + side * side + for_qr);
}

}  // namespace dryfit
