// A key counts only where the family's model reads it. A key that changes memory in a way that
// ModelConfig cannot express is refused, because an answer without it could be a wrong "fits".
#include "input/config_json.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"
#include "input/config_keys.h"
#include "input/config_values.h"
#include "input/model_families.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

std::string read_model_type(const ConfigKeys& keys, const std::string& name) {
  if (!keys.has_value("model_type") && (keys.has("peft_type") || keys.has("target_modules"))) {
    throw Error(
        "{} describes a PEFT adapter, not a model. Give its base model, '{}', as the model, and "
        "the adapter's config with --recipe.",
        printable(name), printable(keys.text("base_model_name_or_path", "not named in the file")));
  }
  if (!keys.has_value("model_type")) {
    throw Error("{} has no model_type. Give the config.json that Transformers saves with a model.",
                printable(name));
  }
  std::string type = to_lower(keys.text("model_type"));
  std::vector<std::string> types;
  types.reserve(std::size(kFamilies) + std::size(encoder_families()));
  for (const FamilyRow& row : kFamilies) types.emplace_back(row.model_type);
  for (const EncoderRow& row : encoder_families()) types.emplace_back(row.model_type);
  if (std::ranges::count(types, type) > 0) return type;
  keys.refuse("model_type",
              fmt::format("which is not modelled. If that is a typo, the nearest is '{}'. "
                          "Modelled: {}.",
                          nearest(type, types), fmt::join(types, ", ")));
}

void refuse_unmodelled_options(const ConfigKeys& keys, bool has_experts = false) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kOptions = {{
      {"num_experts num_local_experts n_routed_experts num_experts_per_tok moe_intermediate_size",
       "mixture-of-experts layers in this family"},
      {"add_cross_attention", "cross-attention layers"},
      {"reorder_and_upcast_attn", "upcast attention scores"},
      {"use_bidirectional_attention", "bidirectional attention layers"},
      {"output_attentions output_hidden_states", "outputs kept from every layer"},
      {"per_layer_config", "layers with their own dimensions"},
      {"configuration_files", "configs that depend on the Transformers version"},
  }};
  for (const auto& [names, what] : kOptions) {
    for (const std::string& key : split(names, " ")) {
      if (!keys.is_truthy(key) || (has_experts && what.starts_with("mixture"))) continue;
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

// PEFT's TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING: names, or one regular expression.
std::vector<std::string> default_lora_targets(const std::string& type) {
  static const nlohmann::json kTargets = nlohmann::json::parse(
#include "embedded/lora_targets.json.inc"
  );
  const auto found = kTargets.find(type);
  if (found == kTargets.end()) return {};
  if (found->is_string()) return {found->get<std::string>()};
  return *found;
}

std::int64_t read_labels(const ConfigKeys& keys) {
  // Transformers sets num_labels last, so it wins over the length of id2label.
  if (keys.has_value("num_labels")) return keys.integer("num_labels", 2, 1, kLargestVocabulary);
  const auto named = static_cast<std::int64_t>(keys.object("id2label").size());
  return named > 0 ? named : 2;
}

// Keys that choose how the model runs rather than what it is.
void read_run_options(const ConfigKeys& keys, std::string_view type, ModelConfig& model) {
  model.has_remote_code = keys.is_truthy("auto_map");
  if (model.has_remote_code) {
    model.notes.push_back(fmt::format(
        "The config names remote code (auto_map). This is for the stock '{}' model, which is what "
        "runs without trust_remote_code.",
        type));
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
  const std::string type = read_model_type(keys, name);
  ModelConfig model{.name = name, .model_type = type};
  Dimensions sizes;
  if (const auto* row = std::ranges::find(kFamilies, type, &FamilyRow::model_type);
      row != kFamilies.end()) {
    refuse_unmodelled_options(keys,
                              row->family == Family::Mixtral || row->family == Family::Qwen3Moe);
    if (row->multimodal) refuse_unmodelled_options(keys.object("text_config"));
    read_decoder(keys, *row, sizes, model);
  } else {
    const EncoderRow& encoder =
        *std::ranges::find(encoder_families(), type, &EncoderRow::model_type);
    refuse_unmodelled_options(keys);
    model.family = encoder.family;
    model.task = encoder.task;
    encoder.read(keys, sizes, model);
  }
  describe_family(model);
  sizes.note_defaults(model.notes);
  model.lora_targets = default_lora_targets(type);
  model.labels = read_labels(keys);
  model.stored_dtype = read_dtype(keys);
  read_run_options(keys, type, model);
  return model;
}

ModelConfig parse_model_config(std::string_view text, const std::string& name) {
  return read_model_config(parse_python_json(text, name), name);
}

}  // namespace dryfit
