// The configs of the families that have an encoder. Defaults are those of their Transformers
// classes.

#include <algorithm>
#include <array>

#include "input/config_values.h"

namespace dryfit {
namespace {

constexpr std::int64_t kLongestSide = 1 << 16;

std::int64_t read_heads(const ConfigKeys& keys, Dimensions& sizes, std::string_view key,
                        std::int64_t fallback, std::int64_t hidden) {
  const std::int64_t heads = sizes.read(keys, key, fallback, kMostHeads);
  if (hidden % heads == 0) return heads;
  keys.refuse(key,
              fmt::format("and {} heads do not divide the hidden size, {}. Correct one of the two.",
                          heads, hidden));
}

void refuse_if_set(const ConfigKeys& keys, std::string_view key, std::string_view what) {
  if (keys.is_truthy(key))
    keys.refuse(key, fmt::format("and {} not modelled. Use `dryfit run`.", what));
}

// By the end of the class's name.
void read_task(const ConfigKeys& keys, ModelConfig& model, Choices<Task> endings) {
  for (const std::string& name : keys.texts("architectures")) {
    const auto* found = std::ranges::find_if(
        endings, [&](const auto& ending) { return name.ends_with(ending.first); });
    if (found != endings.end()) {
      model.task = found->second;
    } else {
      model.unknown_class = name;
    }
  }
}

// What BERT and ViT share.
void read_encoder_sizes(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model,
                        double dropout) {
  model.layers = sizes.read(keys, "num_hidden_layers", 12, kMostLayers);
  model.hidden = sizes.read(keys, "hidden_size", 768, kWidest);
  model.intermediate = sizes.read(keys, "intermediate_size", 3072, kWidest);
  model.heads = model.kv_heads = read_heads(keys, sizes, "num_attention_heads", 12, model.hidden);
  model.head_dim = model.hidden / model.heads;
  model.activation = read_activation(keys, "hidden_act", "gelu");
  model.residual_dropout = keys.fraction("hidden_dropout_prob", dropout);
  model.attention_dropout = keys.fraction("attention_probs_dropout_prob", dropout);
}

void read_bert(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  refuse_if_set(keys, "is_decoder", "BERT as a decoder is");
  choose<bool>(keys, "position_embedding_type", keys.text("position_embedding_type", "absolute"),
               {{"absolute", true}});
  read_encoder_sizes(keys, sizes, model, 0.1);
  model.vocab = sizes.read(keys, "vocab_size", keys.text("model_type") == "roberta" ? 50265 : 30522,
                           kLargestVocabulary);
  model.max_positions = sizes.read(keys, "max_position_embeddings", 512, kMostPositions);
  model.token_types = keys.integer("type_vocab_size", 2, 1, kLargestVocabulary);
  model.tied_embeddings = keys.flag("tie_word_embeddings", true);
  read_task(keys, model,
            {{"ForMaskedLM", Task::MaskedLm},
             {"ForPreTraining", Task::MaskedLm},
             {"ForSequenceClassification", Task::SequenceClassification},
             {"ForQuestionAnswering", Task::QuestionAnswering},
             {"Model", Task::Embedding}});
}

void read_t5(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  model.layers = sizes.read(keys, "num_layers", 6, kMostLayers);
  model.hidden = sizes.read(keys, "d_model", 512, kWidest);
  model.intermediate = sizes.read(keys, "d_ff", 2048, kWidest);
  model.heads = model.kv_heads = sizes.read(keys, "num_heads", 8, kMostHeads);
  model.head_dim = sizes.read(keys, "d_kv", 64, kWidest);
  model.vocab = sizes.read(keys, "vocab_size", 32128, kLargestVocabulary);
  // Its positions are relative. This is the length that it was trained on.
  model.max_positions = keys.integer("n_positions", 512, 2, kMostPositions);
  model.decoder = {sizes.read_or(model.layers, keys, "num_decoder_layers", kDerived, kMostLayers),
                   model.heads, model.intermediate, model.max_positions};
  model.position_buckets = keys.integer("relative_attention_num_buckets", 32, 1, kWidest);
  model.residual_dropout = model.attention_dropout = keys.fraction("dropout_rate", 0.1);
  const std::string mlp = to_lower(keys.text("feed_forward_proj", "relu"));
  model.gated_mlp = mlp.starts_with("gated-");
  model.activation = mlp == "gated-gelu" ? Activation::GeluNew
                                         : activation_named(keys, "feed_forward_proj",
                                                            mlp.substr(mlp.find('-') + 1));
  // Transformers 5 saves every T5 as tied, and tells the untied by their unscaled output.
  model.tied_embeddings =
      keys.flag("tie_word_embeddings", true) && keys.flag("scale_decoder_outputs", true);
  model.use_cache = keys.flag("use_cache", true);
  read_task(keys, model,
            {{"ForConditionalGeneration", Task::Seq2Seq},
             {"T5Model", Task::Seq2Seq},
             {"WithLMHeadModel", Task::Seq2Seq}});
}

struct BartDefaults {
  std::int64_t layers, hidden, intermediate, heads, vocab;
  double dropout;
};

constexpr BartDefaults kBart = {12, 1024, 4096, 16, 50265, 0.1};

void read_bart_decoder(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model,
                       const BartDefaults& defaults, std::int64_t positions) {
  model.hidden = sizes.read(keys, "d_model", defaults.hidden, kWidest);
  model.vocab = sizes.read(keys, "vocab_size", defaults.vocab, kLargestVocabulary);
  model.decoder = {sizes.read(keys, "decoder_layers", defaults.layers, kMostLayers),
                   read_heads(keys, sizes, "decoder_attention_heads", defaults.heads, model.hidden),
                   sizes.read(keys, "decoder_ffn_dim", defaults.intermediate, kWidest), positions};
  model.activation = read_activation(keys, "activation_function", "gelu");
  model.residual_dropout = keys.fraction("dropout", defaults.dropout);
  model.attention_dropout = keys.fraction("attention_dropout", 0);
  model.activation_dropout = keys.fraction("activation_dropout", 0);
  model.tied_embeddings = keys.flag("tie_word_embeddings", true);
  model.use_cache = keys.flag("use_cache", true);
}

void read_bart_encoder(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model,
                       const BartDefaults& defaults) {
  model.layers = sizes.read(keys, "encoder_layers", defaults.layers, kMostLayers);
  model.heads = model.kv_heads =
      read_heads(keys, sizes, "encoder_attention_heads", defaults.heads, model.hidden);
  model.head_dim = model.hidden / model.heads;
  model.intermediate = sizes.read(keys, "encoder_ffn_dim", defaults.intermediate, kWidest);
  read_task(keys, model, {{"ForConditionalGeneration", model.task}, {"Model", model.task}});
}

void read_bart(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  model.max_positions = sizes.read(keys, "max_position_embeddings", 1024, kMostPositions);
  read_bart_decoder(keys, sizes, model, kBart, model.max_positions);
  read_bart_encoder(keys, sizes, model, kBart);
}

void read_whisper(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  constexpr BartDefaults kWhisper = {4, 384, 1536, 6, 51865, 0};
  model.mel_bins = sizes.read(keys, "num_mel_bins", 80, kWidest);
  model.max_positions = sizes.read(keys, "max_source_positions", 1500, kWidest);
  read_bart_decoder(keys, sizes, model, kWhisper,
                    sizes.read(keys, "max_target_positions", 448, kMostPositions));
  read_bart_encoder(keys, sizes, model, kWhisper);
}

ImageInput read_image(const ConfigKeys& keys, Dimensions& sizes, std::int64_t patch) {
  const std::vector<std::int64_t> sides = keys.integers("image_size", {224}, 1, kLongestSide);
  if (sides.empty() || sides.size() > 2)
    keys.refuse("image_size", "but must be one side, or a height and a width. Correct it.");
  return {{sides.front(), sides.back()},
          sizes.read(keys, "patch_size", patch, kLongestSide),
          keys.integer("num_channels", 3, 1, kWidest)};
}

void read_vit(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  read_encoder_sizes(keys, sizes, model, 0);
  model.image = read_image(keys, sizes, 16);
  model.qkv_bias = keys.flag("qkv_bias", true);
  read_task(keys, model, {{"ForImageClassification", model.task}, {"Model", model.task}});
}

void read_swin_stages(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  constexpr std::size_t kMostStages = 8;
  constexpr std::int64_t kWidestWindow = 256;
  refuse_if_set(keys, "use_absolute_embeddings", "absolute positions in Swin are");
  model.image = read_image(keys, sizes, 4);
  SwinStages& swin = model.swin;
  swin = {.depths = keys.integers("depths", {2, 2, 6, 2}, 1, kMostLayers),
          .heads = keys.integers("num_heads", {3, 6, 12, 24}, 1, kMostHeads),
          .width = sizes.read(keys, "embed_dim", 96, kWidest),
          .window = sizes.read(keys, "window_size", 7, kWidestWindow),
          .mlp_ratio = keys.number("mlp_ratio", 4, 64),
          .drop_path = keys.fraction("drop_path_rate", 0.1) > 0,
          .qkv_bias = keys.flag("qkv_bias", true),
          .attention_dropout = keys.fraction("attention_probs_dropout_prob", 0),
          .hidden_dropout = keys.fraction("hidden_dropout_prob", 0),
          .activation = read_activation(keys, "hidden_act", "gelu")};
  if (swin.depths.empty() || swin.depths.size() > kMostStages ||
      swin.heads.size() != swin.depths.size()) {
    keys.refuse("depths",
                fmt::format("but must name 1 to {} stages, as many as num_heads. Correct it.",
                            kMostStages));
  }
  if (swin.mlp_ratio * static_cast<double>(swin.width) < 1)
    keys.refuse("mlp_ratio", "which leaves no MLP. Correct it.");
  for (std::size_t stage = 0; stage < swin.depths.size(); ++stage) {
    if ((swin.width << stage) % swin.heads[stage] != 0)
      keys.refuse("num_heads", "and they do not divide the stages' widths. Correct it.");
    model.layers += swin.depths[stage];
  }
}

void read_swin(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  read_swin_stages(keys, sizes, model);
  model.attention_dropout = model.swin.attention_dropout;
  read_task(keys, model, {{"ForImageClassification", model.task}, {"Model", model.task}});
}

void read_swin_and_bart(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model) {
  const ConfigKeys encoder = keys.object("encoder");
  const ConfigKeys decoder = keys.object("decoder");
  choose<bool>(encoder, "model_type", encoder.text("model_type"), {{"donut-swin", true}});
  choose<bool>(decoder, "model_type", decoder.text("model_type"), {{"mbart", true}});
  read_swin_stages(encoder, sizes, model);
  read_bart_decoder(decoder, sizes, model, kBart,
                    sizes.read(decoder, "max_position_embeddings", 1024, kMostPositions));
}

constexpr std::array<EncoderRow, 9> kEncoders = {{
    {"bert", Family::Bert, Task::MaskedLm, read_bert},
    {"roberta", Family::Roberta, Task::MaskedLm, read_bert},
    {"xlm-roberta", Family::Roberta, Task::MaskedLm, read_bert},
    {"t5", Family::T5, Task::Seq2Seq, read_t5},
    {"bart", Family::Bart, Task::Seq2Seq, read_bart},
    {"whisper", Family::Whisper, Task::SpeechToText, read_whisper},
    {"vit", Family::Vit, Task::ImageClassification, read_vit},
    {"swin", Family::Swin, Task::ImageClassification, read_swin},
    {"vision-encoder-decoder", Family::Donut, Task::ImageToText, read_swin_and_bart},
}};

}  // namespace

std::span<const EncoderRow> encoder_families() { return kEncoders; }

}  // namespace dryfit
