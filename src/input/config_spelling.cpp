#include "input/config_spelling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "input/config_values.h"

namespace dryfit {
namespace {

using nlohmann::json;

struct SizeLimit {
  std::string_view keys;
  std::int64_t least;
  std::int64_t most;
};

// Some types use 0 or -1 for a part that they lack.
constexpr SizeLimit kSizeLimits[] = {
    {"num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers "
     "num_decoder_layers depth",
     0, kMostLayers},
    {"num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
     "decoder_attention_heads",
     1, kMostHeads},
    {"num_experts num_local_experts n_routed_experts num_experts_per_tok", 0, kMostExperts},
    {"hidden_size n_embd d_model", 1, kWidest},
    {"intermediate_size moe_intermediate_size head_dim d_ff d_kv ffn_dim", -1, kWidest},
    {"vocab_size", 1, kLargestVocabulary},
    {"max_position_embeddings n_positions sliding_window", -1, kMostPositions},
};

bool names_a_count(const std::string& key) {
  static const std::vector<std::string> kPatterns = split(
      "num_* n_* d_* *_size *_dim *_rank *_layers *_heads *_experts *_channels *_window *_length "
      "*_token_id *_kernel *_section *_indexes *_dims *_idx *_interval *_period *_groups "
      "*_embeddings *top_k",
      " ");
  return matches_any(key, kPatterns);
}

bool names_a_fraction(const std::string& key) {
  static const std::vector<std::string> kPatterns =
      split("*dropout *_pdrop *_prob *_rate *_eps *_epsilon *_theta *factor *_softcapping", " ");
  return matches_any(key, kPatterns);
}

bool names_a_choice(const std::string& key) {
  return is_among(key,
                  "hidden_act hidden_activation activation_function feed_forward_proj layer_types "
                  "mlp_layer_types rope_type position_embedding_type");
}

// How Transformers 5 saves NaN and the infinities.
bool is_wrapped_float(const json& value) {
  return value.is_object() && value.size() == 1 && value.contains("__float__");
}

void respell_value(const std::string& key, json& value) {
  if (value.is_array()) {
    for (json& item : value) respell_value(key, item);
  } else if (is_wrapped_float(value)) {
    value = json(value.front());
  } else if (value.is_number_float()) {
    const auto whole = names_a_count(key) ? parse_integer(value.dump()) : std::nullopt;
    if (whole) value = *whole;
  } else if (value.is_string()) {
    const std::string text = to_lower(trim(value.get_ref<const std::string&>()));
    if (text == "true" || text == "false") {
      value = text == "true";
    } else if (names_a_choice(key)) {
      value = text;
    } else if (const auto whole = parse_integer(text); whole && names_a_count(key)) {
      value = *whole;
    } else if (const auto number = parse_number(text); number && names_a_fraction(key)) {
      value = *number;
    }
  }
}

void respell_object(const ConfigKeys& keys, json& object) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_null() || key == "id2label" || key == "label2id") continue;
    if (value.is_object() && !is_wrapped_float(value)) {
      respell_object(keys.object(key), value);
      continue;
    }
    const auto* limit = std::ranges::find_if(
        kSizeLimits, [&, &name = key](const SizeLimit& row) { return is_among(name, row.keys); });
    if (limit == std::end(kSizeLimits) || (value.is_array() && value.empty())) {
      respell_value(key, value);
    } else if (value.is_array()) {
      value = keys.integers(key, {}, std::min<std::int64_t>(limit->least, 0), limit->most);
    } else {
      value = keys.integer(key, 0, limit->least, limit->most);
    }
  }
}

}  // namespace

json respelled(const json& config, const std::string& name) {
  json result = config;
  respell_object(ConfigKeys(config, name), result);
  return result;
}

json architecture_alone(json config) {
  for (auto key = config.begin(); key != config.end();) {
    const bool dropped =
        is_among(key.key(),
                 "auto_map custom_pipelines _name_or_path transformers_version quantization_config "
                 "compression_config") ||
        key.key().find("attn_implementation") != std::string::npos ||
        key.key().find("experts_implementation") != std::string::npos;
    if (!dropped && key->is_object()) *key = architecture_alone(std::move(*key));
    key = dropped ? config.erase(key) : std::next(key);
  }
  return config;
}

json with_special_floats(json config) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (config.is_structured()) {
    for (json& item : config) item = with_special_floats(std::move(item));
  } else if (config.is_string()) {
    const std::string& text = config.get_ref<const std::string&>();
    if (text == "NaN") return std::nan("");
    if (text == "Infinity" || text == "-Infinity") return text[0] == '-' ? -kInfinity : kInfinity;
  }
  return config;
}

}  // namespace dryfit
