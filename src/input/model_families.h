#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "job/model_config.h"

namespace dryfit {

// A default that Transformers works out from the other dimensions.
inline constexpr std::int64_t kDerived = 0;

struct ClassDefaults {
  std::int64_t layers, hidden, intermediate, heads, kv_heads, head_dim, vocab, max_positions;
};

enum class Bias : std::uint8_t { Never, Always, Configured };

enum class Windows : std::uint8_t {
  None,
  AllLayers,     // unless `sliding_window` is null
  UpperLayers,   // from `max_window_layers` on, under `use_sliding_window`
  EvenLayers,    // 0, 2, 4, ...
  AllButEachNth  // N is `sliding_window_pattern`
};

// What a Transformers config class defaults to, and which keys its model really reads.
struct FamilyRow {
  std::string_view model_type;
  Family family;
  std::array<std::string_view, 3> classes;  // by Task; empty where Transformers has none
  ClassDefaults defaults;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
  bool tied_embeddings = false;
  Bias qkv_bias = Bias::Never;     // configured by `attention_bias`
  Bias output_bias = Bias::Never;  // likewise
  Bias mlp_bias = Bias::Never;     // configured by `mlp_bias`
  Windows windows = Windows::None;
  std::int64_t sliding_window = 0;
  bool softcaps_by_default = false;
  bool applies_attention_softcap = false;
  bool applies_logit_softcap = false;
  bool partial_rotary = false;
  bool residual_dropout = false;
  bool gpt2_layout = false;  // its own key names, learned positions, no grouped heads, dropout 0.1
  bool multimodal = false;   // the decoder is under `text_config`, beside a `vision_config`
};

// From configuration_*.py and modeling_*.py of the pinned Transformers, against which
// tests/test_model_configs.py checks every row.
// clang-format off
inline constexpr std::array kFamilies = {
    FamilyRow{.model_type = "llama", .family = Family::Llama,
        .classes = {"LlamaForCausalLM", "LlamaForSequenceClassification", "LlamaForQuestionAnswering"},
        .defaults = {32, 4096, 11008, 32, kDerived, kDerived, 32000, 2048},
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured, .mlp_bias = Bias::Configured},
    FamilyRow{.model_type = "mistral", .family = Family::Mistral,
        .classes = {"MistralForCausalLM", "MistralForSequenceClassification", "MistralForQuestionAnswering"},
        .defaults = {32, 4096, 14336, 32, 8, kDerived, 32000, 131072},
        .windows = Windows::AllLayers, .sliding_window = 4096},
    FamilyRow{.model_type = "qwen2", .family = Family::Qwen2,
        .classes = {"Qwen2ForCausalLM", "Qwen2ForSequenceClassification", "Qwen2ForQuestionAnswering"},
        .defaults = {32, 4096, 22016, 32, 32, kDerived, 151936, 32768},
        .qkv_bias = Bias::Always,
        .windows = Windows::UpperLayers, .sliding_window = 4096},
    FamilyRow{.model_type = "qwen3", .family = Family::Qwen3,
        .classes = {"Qwen3ForCausalLM", "Qwen3ForSequenceClassification", "Qwen3ForQuestionAnswering"},
        .defaults = {32, 4096, 22016, 32, 32, 128, 151936, 32768},
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured,
        .windows = Windows::UpperLayers, .sliding_window = 4096},
    FamilyRow{.model_type = "gemma", .family = Family::Gemma,
        .classes = {"GemmaForCausalLM", "GemmaForSequenceClassification"},
        .defaults = {28, 3072, 24576, 16, 16, 256, 256000, 8192},
        .activation = "gelu_pytorch_tanh", .tied_embeddings = true,
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured},
    FamilyRow{.model_type = "gemma2", .family = Family::Gemma2,
        .classes = {"Gemma2ForCausalLM", "Gemma2ForSequenceClassification"},
        .defaults = {26, 2304, 9216, 8, 4, 256, 256000, 8192},
        .activation_key = "hidden_activation", .activation = "gelu_pytorch_tanh", .tied_embeddings = true,
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured,
        .windows = Windows::EvenLayers, .sliding_window = 4096,
        .softcaps_by_default = true, .applies_attention_softcap = true, .applies_logit_softcap = true},
    FamilyRow{.model_type = "gemma3_text", .family = Family::Gemma3,
        .classes = {"Gemma3ForCausalLM", "Gemma3TextForSequenceClassification"},
        .defaults = {26, 2304, 9216, 8, 4, 256, 262208, 131072},
        .activation_key = "hidden_activation", .activation = "gelu_pytorch_tanh", .tied_embeddings = true,
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured,
        .windows = Windows::AllButEachNth, .sliding_window = 4096,
        .applies_logit_softcap = true},
    FamilyRow{.model_type = "gemma3", .family = Family::Gemma3,
        .classes = {"Gemma3ForConditionalGeneration", "Gemma3ForSequenceClassification"},
        .defaults = {26, 2304, 9216, 8, 4, 256, 262208, 131072},
        .activation_key = "hidden_activation", .activation = "gelu_pytorch_tanh", .tied_embeddings = true,
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured,
        .windows = Windows::AllButEachNth, .sliding_window = 4096,
        .multimodal = true},
    FamilyRow{.model_type = "phi3", .family = Family::Phi3,
        .classes = {"Phi3ForCausalLM", "Phi3ForSequenceClassification"},
        .defaults = {32, 3072, 8192, 32, kDerived, kDerived, 32064, 4096},
        .windows = Windows::AllLayers,
        .partial_rotary = true, .residual_dropout = true},
    FamilyRow{.model_type = "granite", .family = Family::Granite,
        .classes = {"GraniteForCausalLM"},
        .defaults = {32, 4096, 11008, 32, kDerived, kDerived, 32000, 2048},
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured, .mlp_bias = Bias::Configured},
    FamilyRow{.model_type = "mixtral", .family = Family::Mixtral,
        .classes = {"MixtralForCausalLM", "MixtralForSequenceClassification", "MixtralForQuestionAnswering"},
        .defaults = {32, 4096, 14336, 32, 8, kDerived, 32000, 131072},
        .windows = Windows::AllLayers},
    FamilyRow{.model_type = "qwen3_moe", .family = Family::Qwen3Moe,
        .classes = {"Qwen3MoeForCausalLM", "Qwen3MoeForSequenceClassification", "Qwen3MoeForQuestionAnswering"},
        .defaults = {24, 2048, 6144, 32, 4, kDerived, 151936, 32768},
        .qkv_bias = Bias::Configured, .output_bias = Bias::Configured,
        .windows = Windows::AllLayers, .sliding_window = 4096},
    FamilyRow{.model_type = "gpt2", .family = Family::Gpt2,
        .classes = {"GPT2LMHeadModel", "GPT2ForSequenceClassification", "GPT2ForQuestionAnswering"},
        .defaults = {12, 768, kDerived, 12, kDerived, kDerived, 50257, 1024},
        .activation_key = "activation_function", .activation = "gelu_new", .tied_embeddings = true,
        .qkv_bias = Bias::Always, .output_bias = Bias::Always, .mlp_bias = Bias::Always,
        .residual_dropout = true, .gpt2_layout = true},
};
// clang-format on

}  // namespace dryfit
