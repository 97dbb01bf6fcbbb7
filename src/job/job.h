#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/version.h"
#include "job/attention_kernel.h"
#include "job/device.h"
#include "job/model_config.h"

namespace dryfit {

// The enumerators of these follow the order of their setting's choices in job/settings.cpp.
enum class Loop : std::uint8_t { Trainer, Plain };
enum class KeepOutputs : std::uint8_t { No, Backward, NextStep };
enum class Attention : std::uint8_t { Eager, Sdpa, FlashAttention2 };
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

enum class Quantisation : std::uint8_t { None, Int8, FourBit, NestedFourBit };
enum class Checkpointing : std::uint8_t { Off, NonReentrant, Reentrant };

struct Lora {
  std::int64_t rank = 0;
  std::vector<std::string> targets;  // empty for "all-linear"
  double dropout = 0;
  std::vector<std::string> modules_to_save;
};

// A default that moves the answer.
struct Assumption {
  std::string setting;
  std::string value;
  std::string why;
};

// A model, a recipe and a card, with nothing left to default.
struct Job {
  ModelConfig model;
  Task task = Task::CausalLm;
  Device device;
  Version transformers;
  Version torch;

  Loop loop = Loop::Trainer;
  KeepOutputs keep_outputs = KeepOutputs::No;
  std::int64_t batch = 0;
  std::int64_t accumulation = 0;
  std::int64_t length = 0;
  bool padded = false;

  DType dtype = DType::Float32;  // of the weights as loaded
  std::optional<DType> autocast;
  Quantisation quantisation = Quantisation::None;
  Upcast upcast = Upcast::None;

  Attention attention = Attention::Sdpa;
  std::optional<AttentionKernel> sdpa_backend;
  Checkpointing checkpointing = Checkpointing::Off;
  bool liger = false;
  bool use_cache = false;

  std::optional<Lora> lora;
  std::vector<std::string> trainable_modules;
  Optimizer optimizer = Optimizer::AdamW;
  bool measures_grad_norm = false;

  std::string alloc_conf;

  std::vector<Assumption> assumptions;
  std::vector<std::string> warnings;  // what would fail for a reason other than memory
};

}  // namespace dryfit
