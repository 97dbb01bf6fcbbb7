// Prints what load_model makes of each argument, as one JSON object a line.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "input/model_source.h"
#include "job/settings.h"
#include "training/simulate.h"

namespace {

using nlohmann::json;

template <typename Enum>
const char* spell(Enum value, std::initializer_list<const char*> names) {
  return names.begin()[static_cast<std::size_t>(value)];
}

json describe(const dryfit::ModelConfig& model) {
  json vision;
  if (const auto& tower = model.vision) {
    vision = {{"layers", tower->layers},
              {"hidden", tower->hidden},
              {"intermediate", tower->intermediate},
              {"channels", tower->channels},
              {"image_size", tower->image_size},
              {"patch_size", tower->patch_size}};
  }
  return {
      {"name", model.name},
      {"origin", model.origin},
      {"family",
       spell(model.family,
             {"llama", "mistral", "qwen2",   "qwen3",   "gemma",     "gemma2", "gemma3",
              "phi3",  "granite", "gpt2",    "mixtral", "qwen3_moe", "bert",   "roberta",
              "t5",    "bart",    "whisper", "vit",     "swin",      "donut",  "recorded"})},
      {"task",
       dryfit::find_setting("task").choice_names().at(static_cast<std::size_t>(model.task))},
      {"layers", model.layers},
      {"hidden", model.hidden},
      {"intermediate", model.intermediate},
      {"heads", model.heads},
      {"kv_heads", model.kv_heads},
      {"head_dim", model.head_dim},
      {"rotary_dim", model.rotary_dim},
      {"vocab", model.vocab},
      {"max_positions", model.max_positions},
      {"labels", model.labels},
      {"tied_embeddings", model.tied_embeddings},
      {"qkv_bias", model.qkv_bias},
      {"output_bias", model.output_bias},
      {"mlp_bias", model.mlp_bias},
      {"activation", spell(model.activation, {"silu", "gelu", "gelu_new", "relu"})},
      {"sliding_window", model.sliding_window},
      {"sliding_layers", model.sliding_layers},
      {"attention_dropout", model.attention_dropout},
      {"residual_dropout", model.residual_dropout},
      {"embedding_dropout", model.embedding_dropout},
      {"attention_softcap", model.attention_softcap},
      {"logit_softcap", model.logit_softcap},
      {"use_cache", model.use_cache},
      {"causal", model.causal},
      {"attn_implementation", model.attn_implementation},
      {"stored_dtype", model.stored_dtype ? json(name_of(*model.stored_dtype)) : json()},
      {"vision", vision},
      {"parameters", dryfit::count_parameters(model)},
      {"notes", model.notes},
  };
}

}  // namespace

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) fmt::print("{}\n", describe(dryfit::load_model(argv[i])).dump());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return dynamic_cast<const dryfit::Error*>(&error) != nullptr ? 2 : 70;
}
