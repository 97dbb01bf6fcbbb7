#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace dryfit {

// The Transformers class that a config's `model_type` selects.
enum class Family : std::uint8_t {
  Llama,
  Mistral,
  Qwen2,
  Qwen3,
  Gemma,
  Gemma2,
  Gemma3,
  Phi3,
  Granite,
  Gpt2
};

enum class Task : std::uint8_t { CausalLm, SequenceClassification, QuestionAnswering };

enum class Activation : std::uint8_t {
  Silu,
  Gelu,     // one kernel, exact or tanh: "gelu", "gelu_pytorch_tanh"
  GeluNew,  // spelled out in Python, so it keeps several tensors
  Relu,
};

// The SigLIP encoder of a multimodal Gemma 3. Text batches never run it, but it is loaded.
struct VisionTower {
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t channels = 0;
  std::int64_t image_size = 0;
  std::int64_t patch_size = 0;
};

// What a config.json says about memory, with its Transformers class's defaults filled in.
struct ModelConfig {
  std::string name;    // the Hub id or path, for reports
  std::string origin;  // where it was read: "built-in catalog", "Hub cache", ...
  Family family = Family::Llama;
  Task task = Task::CausalLm;  // from `architectures`

  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t rotary_dim = 0;  // the part of a head that is rotated; 0 for learned positions
  std::int64_t vocab = 0;
  std::int64_t max_positions = 0;
  std::int64_t labels = 2;

  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;  // of attention's output projection
  bool mlp_bias = false;
  Activation activation = Activation::Silu;

  std::int64_t sliding_window = 0;   // 0 where no layer has one
  std::vector<bool> sliding_layers;  // one entry a layer

  double attention_dropout = 0;
  double residual_dropout = 0;
  double embedding_dropout = 0;
  bool attention_softcap = false;  // as the family's forward pass applies it
  bool logit_softcap = false;
  bool long_rope = false;  // rope type "longrope"
  bool use_cache = true;
  bool causal = true;  // false under `is_causal: false`, which never comes with sliding layers

  std::string attn_implementation;  // the config's own choice, which replaces the default; or empty

  std::optional<DType> stored_dtype;  // `dtype` or `torch_dtype`
  std::optional<VisionTower> vision;

  // Things the user should know about this config, such as remote code that is not what runs.
  std::vector<std::string> notes;
};

}  // namespace dryfit
