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
  Gpt2,
  Mixtral,
  Qwen3Moe,
  Bert,
  Roberta,
  T5,
  Bart,
  Whisper,
  Vit,
  Swin,
  Donut,
};

enum class Task : std::uint8_t {
  CausalLm,
  SequenceClassification,
  QuestionAnswering,
  MaskedLm,
  Seq2Seq,
  Embedding,
  ImageClassification,
  ImageToText,
  SpeechToText,
};

constexpr bool is_decoder_only(Family family) { return family <= Family::Qwen3Moe; }

// Whether the model writes a text that is not its input.
constexpr bool has_target_text(Task task) {
  return task == Task::Seq2Seq || task == Task::ImageToText || task == Task::SpeechToText;
}

constexpr bool predicts_tokens(Task task) {
  return task == Task::CausalLm || task == Task::MaskedLm || has_target_text(task);
}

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

struct Experts {
  std::int64_t count = 0;
  std::int64_t per_token = 0;
  std::int64_t intermediate = 0;
  bool jitter = false;       // noise on the router's input
  std::vector<bool> layers;  // those that have experts in place of an MLP
};

// The half of a model that writes the target text. The other fields describe the half that reads.
struct TextDecoder {
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t intermediate = 0;
  std::int64_t max_positions = 0;
};

struct ImageSize {
  std::int64_t height = 0;
  std::int64_t width = 0;
};

struct ImageInput {
  ImageSize size;
  std::int64_t patch = 0;
  std::int64_t channels = 0;
};

// Each stage is twice as wide as the last, on a quarter of the tokens.
struct SwinStages {
  std::vector<std::int64_t> depths;
  std::vector<std::int64_t> heads;
  std::int64_t width = 0;  // of the first
  std::int64_t window = 0;
  double mlp_ratio = 0;
  bool drop_path = false;
  bool qkv_bias = false;
  double attention_dropout = 0;
  double hidden_dropout = 0;
  Activation activation = Activation::Gelu;

  std::int64_t last_width() const { return width << (depths.size() - 1); }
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
  double activation_dropout = 0;
  bool attention_softcap = false;  // as the family's forward pass applies it
  bool logit_softcap = false;
  bool use_cache = true;
  bool has_remote_code = false;  // its auto_map names some
  bool causal = true;  // false under `is_causal: false`, which never comes with sliding layers

  std::string attn_implementation;  // the config's own choice, which replaces the default; or empty

  std::optional<DType> stored_dtype;  // `dtype` or `torch_dtype`
  std::optional<VisionTower> vision;
  std::optional<Experts> experts;
  TextDecoder decoder;
  ImageInput image;
  SwinStages swin;
  std::int64_t mel_bins = 0;
  std::int64_t token_types = 0;
  std::int64_t position_buckets = 0;  // of T5's relative bias
  bool gated_mlp = false;             // T5's; the decoder-only families always have one

  // Things the user should know about this config, such as remote code that is not what runs.
  std::vector<std::string> notes;
  std::string unknown_class;  // where `architectures` names a head that is not modelled
};

inline bool has_position_bias(const ModelConfig& model) {
  return model.family == Family::T5 || !model.swin.depths.empty();
}

inline bool reads_text(const ModelConfig& model) {
  return model.image.patch == 0 && model.mel_bins == 0;
}

}  // namespace dryfit
