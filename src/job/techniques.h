#pragma once

// How a model is stored, adapted, run and stepped. The enumerators of an enum that has a setting
// follow the order of its choices.

#include <cstdint>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace dryfit {

enum class Upcast : std::uint8_t { All, Norms, None };
enum class Optimizer : std::uint8_t {
  AdamW,
  FusedAdamW,
  AdamW8bit,
  PagedAdamW8bit,
  PagedAdamW32bit,
  Adafactor,
  Sgd,
};

enum class Quantisation : std::uint8_t {
  None,
  Int8,
  FourBit,
  NestedFourBit,
  KerasInt8,
  Fp8,
  Gptq,
  Awq
};
enum class Checkpointing : std::uint8_t { Off, NonReentrant, Reentrant };

enum class Loss : std::uint8_t {
  Whole,    // the model's own, over all logits
  Chunked,  // a few hundred tokens at a time, each chunk checkpointed
  Tiled,    // TRL's fused head: tiles of tokens by vocabulary, recomputed in backward
  Split,    // torchtune's: eight pieces, each of which keeps its log-probabilities
};

struct Lora {
  std::int64_t rank = 0;
  std::vector<std::string> targets;  // empty for "all-linear"
  double dropout = 0;
  std::vector<std::string> modules_to_save;
  std::vector<std::string> parameters;  // bare ones, such as stacked experts
  std::vector<std::string> excluded;
  DType dtype = DType::Float32;
  bool from_file = false;        // so targets that the model lacks are passed over, as by PEFT
  bool only_parameters = false;  // no module is a target
};

// What dryfit.apply does to the model.
struct Applied {
  std::int64_t checkpoint_blocks = 0;  // the first to run
  bool offload_activations = false;
  bool chunked_loss = false;
};

struct Kernels {};

struct OptimizerOptions {};

}  // namespace dryfit
