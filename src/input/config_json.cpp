// A key counts only where the family's model reads it. A key that changes memory in a way that
// ModelConfig cannot express is refused, because an answer without it could be a wrong "fits".
#include "input/config_json.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"
#include "input/config_keys.h"
#include "input/model_families.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

// Each is at least eight times that of the largest published model of these families.
constexpr std::int64_t kMostLayers = 1024;
constexpr std::int64_t kMostHeads = 4096;
constexpr std::int64_t kWidest = std::int64_t{1} << 20;
constexpr std::int64_t kLargestVocabulary = std::int64_t{1} << 24;
constexpr std::int64_t kMostPositions = std::int64_t{1} << 32;

template <typename Value>
using Choices = std::initializer_list<std::pair<std::string_view, Value>>;

template <typename Value>
Value choose(const ConfigKeys& keys, std::string_view key, std::string_view name,
             Choices<Value> choices) {
  std::vector<std::string_view> names;
  for (const auto& [choice, value] : choices) {
    if (choice.empty()) continue;
    if (to_lower(choice) == to_lower(name)) return value;
    names.push_back(choice);
  }
  keys.refuse(key, fmt::format("and '{}' is not modelled. Use one of: {}.", printable(name),
                               fmt::join(names, ", ")));
}

const FamilyRow& find_family(const ConfigKeys& keys, const std::string& name) {
  if (!keys.has_value("model_type") && (keys.has("peft_type") || keys.has("target_modules"))) {
    throw Error(
        "{} describes a PEFT adapter, not a model. Give its base model, '{}', as the model, and "
        "the adapter with --lora_r and --lora_target_modules.",
        printable(name), printable(keys.text("base_model_name_or_path", "not named in the file")));
  }
  if (!keys.has_value("model_type")) {
    throw Error("{} has no model_type. Give the config.json that Transformers saves with a model.",
                printable(name));
  }
  const std::string type = keys.text("model_type");
  std::vector<std::string> types;
  for (const FamilyRow& row : kFamilies) {
    if (row.model_type == to_lower(type)) return row;
    types.emplace_back(row.model_type);
  }
  keys.refuse("model_type",
              fmt::format("which is not modelled. If that is a typo, the nearest is '{}'. "
                          "Modelled: {}.",
                          nearest(type, types), fmt::join(types, ", ")));
}

void refuse_unmodelled_options(const ConfigKeys& keys) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kOptions = {{
      {"num_experts num_local_experts n_routed_experts num_experts_per_tok moe_intermediate_size",
       "mixture-of-experts layers"},
      {"add_cross_attention", "cross-attention layers"},
      {"reorder_and_upcast_attn", "upcast attention scores"},
      {"use_bidirectional_attention", "bidirectional attention layers"},
      {"output_attentions output_hidden_states", "outputs kept from every layer"},
      {"per_layer_config", "layers with their own dimensions"},
      {"configuration_files", "configs that depend on the Transformers version"},
  }};
  for (const auto& [names, what] : kOptions) {
    for (const std::string& key : split(names, " ")) {
      if (!keys.is_truthy(key)) continue;
      keys.refuse(key, fmt::format("and {} are not modelled. Remove the key only if the job runs "
                                   "without it.",
                                   what));
    }
  }
  for (const std::string_view key : {"quantization_config", "compression_config"}) {
    if (!keys.is_truthy(key)) continue;
    keys.refuse(key,
                "and pre-quantised checkpoints are not modelled. For bitsandbytes, give the "
                "original model with --load_in_4bit or --load_in_8bit.");
  }
}

Task read_task(const ConfigKeys& keys, const FamilyRow& row) {
  std::vector<Task> tasks;
  for (const std::string& name : keys.texts("architectures")) {
    tasks.push_back(choose<Task>(keys, "architectures", name,
                                 {{row.classes[0], Task::CausalLm},
                                  {row.classes[1], Task::SequenceClassification},
                                  {row.classes[2], Task::QuestionAnswering}}));
  }
  return tasks.empty() ? Task::CausalLm : tasks.front();
}

// Reads dimensions, and remembers which of them came from the class's defaults.
class Dimensions {
 public:
  std::int64_t read(const ConfigKeys& keys, std::string_view key, std::int64_t fallback,
                    std::int64_t most) {
    if (!keys.has(key)) defaulted_.push_back(fmt::format("{} {}", keys.path(key), fallback));
    return keys.integer(key, fallback, 1, most);
  }

  // For those that Transformers derives when they are null, or absent with no default.
  std::int64_t read_or(std::int64_t derived, const ConfigKeys& keys, std::string_view key,
                       std::int64_t fallback, std::int64_t most) {
    if (keys.is_null(key) || (!keys.has(key) && fallback == kDerived)) return derived;
    return read(keys, key, fallback, most);
  }

  void note_defaults(std::vector<std::string>& notes) const {
    if (defaulted_.empty()) return;
    notes.push_back(fmt::format("The config leaves these to the defaults of Transformers: {}.",
                                fmt::join(defaulted_, ", ")));
  }

 private:
  std::vector<std::string> defaulted_;
};

void read_sizes(const ConfigKeys& keys, const FamilyRow& row, Dimensions& sizes,
                ModelConfig& model) {
  // GPT-2 accepts the usual names too, and they win over its own.
  const auto key = [&](std::string_view usual, std::string_view gpt2) {
    return row.gpt2_layout && !keys.has(usual) ? gpt2 : usual;
  };
  const ClassDefaults& defaults = row.defaults;
  const std::string_view heads_key = key("num_attention_heads", "n_head");
  model.layers =
      sizes.read(keys, key("num_hidden_layers", "n_layer"), defaults.layers, kMostLayers);
  model.hidden = sizes.read(keys, key("hidden_size", "n_embd"), defaults.hidden, kWidest);
  model.heads = sizes.read(keys, heads_key, defaults.heads, kMostHeads);
  model.vocab = sizes.read(keys, "vocab_size", defaults.vocab, kLargestVocabulary);
  model.max_positions = sizes.read(keys, key("max_position_embeddings", "n_positions"),
                                   defaults.max_positions, kMostPositions);

  const bool derived_head =
      row.gpt2_layout || (defaults.head_dim == kDerived && !keys.has_value("head_dim"));
  if (derived_head && model.hidden % model.heads != 0) {
    keys.refuse(heads_key, fmt::format("and {} heads do not divide the hidden size, {}. Correct "
                                       "one of the two.",
                                       model.heads, model.hidden));
  }
  model.head_dim = derived_head ? model.hidden / model.heads
                                : sizes.read(keys, "head_dim", defaults.head_dim, kWidest);
  if (row.gpt2_layout) {
    model.intermediate = sizes.read_or(4 * model.hidden, keys, "n_inner", kDerived, kWidest);
    model.kv_heads = model.heads;
    return;
  }
  model.intermediate = sizes.read(keys, "intermediate_size", defaults.intermediate, kWidest);
  model.kv_heads =
      sizes.read_or(model.heads, keys, "num_key_value_heads", defaults.kv_heads, kMostHeads);
  if (model.heads % model.kv_heads != 0) {
    keys.refuse("num_key_value_heads",
                fmt::format("and {} does not divide num_attention_heads, {}. Correct one of the "
                            "two.",
                            model.kv_heads, model.heads));
  }
}

void read_rope(const ConfigKeys& keys, const FamilyRow& row, ModelConfig& model) {
  enum class Rope : std::uint8_t { Plain, Scaled, Long };
  const ConfigKeys outer =
      keys.object(keys.is_truthy("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const Rope phi3_long = row.partial_rotary ? Rope::Long : Rope::Scaled;
  model.rotary_dim = model.head_dim;
  // The parameters are given once, or once for each type of layer.
  for (const ConfigKeys& rope :
       {outer, outer.object("full_attention"), outer.object("sliding_attention")}) {
    const std::string_view type_key = rope.has("rope_type") ? "rope_type" : "type";
    const Rope type = choose<Rope>(rope, type_key, rope.text(type_key, "default"),
                                   {{"default", Rope::Plain},
                                    {"linear", Rope::Scaled},
                                    {"dynamic", Rope::Scaled},
                                    {"llama3", Rope::Scaled},
                                    {"yarn", phi3_long},
                                    {"longrope", Rope::Long},
                                    {row.partial_rotary ? "su" : "", Rope::Long}});
    model.long_rope |= type == Rope::Long;
    const ConfigKeys& holder = rope.has("partial_rotary_factor") ? rope : keys;
    // The other families ignore the factor in plain RoPE, and fail on it in the scaled kinds.
    if (!row.partial_rotary && type != Rope::Plain && holder.has_value("partial_rotary_factor") &&
        holder.fraction("partial_rotary_factor", 1) != 1) {
      holder.refuse("partial_rotary_factor", "but this family rotates whole heads. Remove it.");
    }
  }
  const ConfigKeys& holder = outer.has("partial_rotary_factor") ? outer : keys;
  if (row.partial_rotary && holder.has_value("partial_rotary_factor")) {
    const double factor = holder.fraction("partial_rotary_factor", 1);
    model.rotary_dim =
        round_up(static_cast<std::int64_t>(static_cast<double>(model.head_dim) * factor), 2);
    if (model.rotary_dim == 0) {
      holder.refuse("partial_rotary_factor", "which leaves nothing to rotate. Correct it.");
    }
  }
}

std::vector<bool> listed_sliding_layers(const ConfigKeys& keys, std::int64_t layers) {
  std::vector<bool> sliding;
  for (const std::string& type : keys.texts("layer_types")) {
    sliding.push_back(choose<bool>(
        keys, "layer_types", type,
        {{"full_attention", false}, {"attention", false}, {"sliding_attention", true}}));
  }
  if (std::ssize(sliding) != layers) {
    keys.refuse("layer_types", fmt::format("with {} entries for {} layers. Give one a layer, or "
                                           "remove the key.",
                                           sliding.size(), layers));
  }
  return sliding;
}

bool slides(const ConfigKeys& keys, Windows windows, bool has_window, std::int64_t layer) {
  switch (windows) {
    case Windows::None:
      return false;
    case Windows::AllLayers:
      return has_window;
    case Windows::UpperLayers:
      return has_window && layer >= keys.integer("max_window_layers", 28, 0, kMostPositions);
    case Windows::EvenLayers:
      return layer % 2 == 0;
    case Windows::AllButEachNth:
      return (layer + 1) % keys.integer("sliding_window_pattern", 6, 1, kMostPositions) != 0;
  }
  return false;
}

void read_windows(const ConfigKeys& keys, const FamilyRow& row, ModelConfig& model) {
  if (row.family == Family::Mistral && keys.has("layer_types")) {
    keys.refuse("layer_types",
                "so Transformers loads this as model_type 'ministral', which is not modelled. "
                "Remove the key only if the job runs without it.");
  }
  const bool switched_off =
      row.windows == Windows::None ||
      (row.windows == Windows::UpperLayers && !keys.flag("use_sliding_window", false));
  const std::int64_t window =
      switched_off || keys.is_null("sliding_window")
          ? 0
          : keys.integer("sliding_window", row.sliding_window, 1, kMostPositions);
  const bool reads_list = row.windows != Windows::None && row.windows != Windows::AllLayers;
  if (reads_list && keys.has_value("layer_types")) {
    model.sliding_layers = listed_sliding_layers(keys, model.layers);
  } else {
    for (std::int64_t layer = 0; layer < model.layers; ++layer) {
      model.sliding_layers.push_back(slides(keys, row.windows, window > 0, layer));
    }
  }
  if (std::count(model.sliding_layers.begin(), model.sliding_layers.end(), true) == 0) return;
  if (window == 0) {
    keys.refuse(switched_off ? "use_sliding_window" : "sliding_window",
                "but some layers use sliding attention. Set it, or change layer_types.");
  }
  model.sliding_window = window;
}

void read_layer_options(const ConfigKeys& keys, const FamilyRow& row, ModelConfig& model) {
  const auto has_bias = [&](Bias bias, std::string_view key) {
    return bias == Bias::Configured ? keys.flag(key, false) : bias == Bias::Always;
  };
  model.qkv_bias = has_bias(row.qkv_bias, "attention_bias");
  model.output_bias = has_bias(row.output_bias, "attention_bias");
  model.mlp_bias = has_bias(row.mlp_bias, "mlp_bias");
  model.activation =
      choose<Activation>(keys, row.activation_key, keys.text(row.activation_key, row.activation),
                         {{"silu", Activation::Silu},
                          {"swish", Activation::Silu},
                          {"gelu", Activation::Gelu},
                          {"gelu_pytorch_tanh", Activation::Gelu},
                          {"gelu_new", Activation::GeluNew},
                          {"relu", Activation::Relu}});

  const double dropout = row.gpt2_layout ? 0.1 : 0;
  model.attention_dropout =
      keys.fraction(row.gpt2_layout ? "attn_pdrop" : "attention_dropout", dropout);
  if (row.residual_dropout) model.residual_dropout = keys.fraction("resid_pdrop", dropout);
  if (row.gpt2_layout) model.embedding_dropout = keys.fraction("embd_pdrop", dropout);

  const auto is_capped = [&](std::string_view key) {
    return keys.has(key) ? !keys.is_null(key) : row.softcaps_by_default;
  };
  model.attention_softcap = row.applies_attention_softcap && is_capped("attn_logit_softcapping");
  model.logit_softcap = row.applies_logit_softcap && is_capped("final_logit_softcapping");
  model.use_cache = keys.flag("use_cache", true);
}

VisionTower read_vision_tower(const ConfigKeys& keys, Dimensions& sizes) {
  constexpr std::string_view kSiglip = "siglip_vision_model";
  choose<bool>(keys, "model_type", keys.text("model_type", kSiglip), {{kSiglip, true}});
  if (keys.flag("vision_use_head", true)) {
    keys.refuse("vision_use_head",
                "and the encoder's pooling head is not modelled. Gemma 3's checkpoints set it to "
                "false.");
  }
  return {.layers = sizes.read(keys, "num_hidden_layers", 12, kMostLayers),
          .hidden = sizes.read(keys, "hidden_size", 768, kWidest),
          .intermediate = sizes.read(keys, "intermediate_size", 3072, kWidest),
          .channels = keys.integer("num_channels", 3, 1, kWidest),
          .image_size = sizes.read(keys, "image_size", 224, kWidest),
          .patch_size = sizes.read(keys, "patch_size", 16, kWidest)};
}

std::optional<DType> read_dtype(const ConfigKeys& keys) {
  const std::string_view key = keys.has_value("dtype") ? "dtype" : "torch_dtype";
  if (!keys.has_value(key)) return std::nullopt;
  return choose<DType>(keys, key, keys.text(key),
                       {{"float32", DType::Float32},
                        {"float", DType::Float32},
                        {"bfloat16", DType::BFloat16},
                        {"float16", DType::Float16},
                        {"half", DType::Float16}});
}

std::int64_t read_labels(const ConfigKeys& keys) {
  // Transformers sets num_labels last, so it wins over the length of id2label.
  if (keys.has_value("num_labels")) return keys.integer("num_labels", 2, 1, kLargestVocabulary);
  const auto named = static_cast<std::int64_t>(keys.object("id2label").size());
  return named > 0 ? named : 2;
}

// Keys that choose how the model runs rather than what it is.
void read_run_options(const ConfigKeys& keys, const ConfigKeys& decoder, const FamilyRow& row,
                      ModelConfig& model) {
  if (keys.is_truthy("auto_map")) {
    model.notes.push_back(fmt::format(
        "The config names remote code (auto_map). This is for the stock '{}' model, which is what "
        "runs without trust_remote_code.",
        row.model_type));
  }
  model.causal = decoder.flag("is_causal", true);
  if (!model.causal && model.sliding_window > 0) {
    decoder.refuse("is_causal",
                   "and bidirectional sliding windows are not modelled. Remove the key only if "
                   "the job runs without it.");
  }
  if (!model.causal) {
    model.notes.emplace_back(
        "The config sets is_causal to false. Attention is planned as causal, which has the same "
        "shapes.");
  }
  model.attn_implementation = printable(keys.text("attn_implementation"));

  if (keys.flag("gradient_checkpointing", false)) {
    model.notes.emplace_back(
        "The config turns gradient checkpointing on. Pass --gradient_checkpointing to count it.");
  }
}

}  // namespace

ModelConfig read_model_config(const nlohmann::json& config, const std::string& name) {
  if (!config.is_object()) {
    throw Error("{} holds a JSON {}, not an object. Give the model's config.json.", printable(name),
                config.type_name());
  }
  const ConfigKeys keys(config, name);
  const FamilyRow& row = find_family(keys, name);
  const ConfigKeys decoder = row.multimodal ? keys.object("text_config") : keys;
  refuse_unmodelled_options(keys);
  if (row.multimodal) refuse_unmodelled_options(decoder);

  ModelConfig model{.name = name, .family = row.family, .task = read_task(keys, row)};
  Dimensions sizes;
  read_sizes(decoder, row, sizes, model);
  if (!row.gpt2_layout) read_rope(decoder, row, model);
  read_windows(decoder, row, model);
  read_layer_options(decoder, row, model);
  if (row.multimodal) model.vision = read_vision_tower(keys.object("vision_config"), sizes);
  sizes.note_defaults(model.notes);

  model.labels = read_labels(keys);
  model.tied_embeddings = keys.flag("tie_word_embeddings", row.tied_embeddings);
  model.stored_dtype = read_dtype(keys);
  read_run_options(keys, decoder, row, model);
  return model;
}

ModelConfig parse_model_config(std::string_view text, const std::string& name) {
  return read_model_config(parse_python_json(text, name), name);
}

}  // namespace dryfit
