// A config goes to its hand-written family, or else to a program. A key that changes memory in a
// way that neither can express is refused, because an answer without it could be a wrong "fits".
#include "input/config_json.h"

#include <algorithm>
#include <set>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"
#include "input/config_keys.h"
#include "input/config_spelling.h"
#include "input/config_values.h"
#include "input/model_families.h"
#include "input/python_json.h"
#include "input/quantization_config.h"
#include "input/recorded_config.h"
#include "input/remote_code.h"
#include "store/shipped.h"

namespace dryfit {
namespace {

using nlohmann::json;

bool is_hand_written(const std::string& type) {
  return std::ranges::count(kFamilies, type, &FamilyRow::model_type) > 0 ||
         std::ranges::count(encoder_families(), type, &EncoderRow::model_type) > 0;
}

std::string read_model_type(const json& config, const std::string& name) {
  if (!config.is_object()) {
    throw Error("{} holds a JSON {}, not an object. Give the model's config.json.", printable(name),
                config.type_name());
  }
  const ConfigKeys keys(config, name);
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
  if (!store::is_type_name(type)) keys.refuse("model_type", "which is no type's name. Correct it.");
  // As AutoConfig.from_pretrained does.
  return type == "mistral" && keys.has("layer_types") ? "ministral" : type;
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
}

// What Transformers does around the forward pass that a program holds.
void refuse_unrecorded_options(const ConfigKeys& keys) {
  for (const char* key : {"output_attentions", "output_hidden_states", "configuration_files"}) {
    if (keys.is_truthy(key))
      keys.refuse(key, "and that is not modelled. Remove the key only if the job runs without it.");
  }
  for (const char* key : {"experts_implementation", "_experts_implementation"})
    choose<bool>(keys, key, keys.text(key, "grouped_mm"), {{"grouped_mm", true}});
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
void read_run_options(const ConfigKeys& keys, ModelConfig& model) {
  model.has_remote_code = keys.is_truthy("auto_map");
  if (model.has_remote_code && !model.from_remote_code) {
    model.notes.push_back(fmt::format(
        "The config names remote code (auto_map). This is for the stock '{}' model, which is what "
        "runs without trust_remote_code.",
        model.model_type));
  }
  model.attn_implementation = printable(keys.text("attn_implementation"));

  if (keys.flag("gradient_checkpointing", false)) {
    model.notes.emplace_back(
        "The config turns gradient checkpointing on. Pass --gradient_checkpointing to count it.");
  }
}

// One config on its way to a ModelConfig.
class ConfigReading {
 public:
  ConfigReading(const json& config, const std::string& name, const ConfigOptions& options)
      : config_(config),
        keys_(config, name),
        name_(name),
        options_(options),
        type_(read_model_type(config, name)) {}

  ModelConfig read() const {
    if (!uses_own_code()) return read_stock();
    try {
      return read_with_program(true);
    } catch (const store::NotRecorded& reason) {
      if (!is_built_in()) refuse_type(reason);
      ModelConfig model = read_stock();
      if (options_.user_trusts_code)
        model.notes.push_back(fmt::format("The model's own code is not used: {}", reason.what()));
      return model;
    }
  }

  RecordedType record() const try {
    json config = for_program(uses_own_code());
    const store::Recorded made = store::record_anew(request(config, uses_own_code()));
    RecordedType recorded = {.model_type = type_,
                             .transformers = made.program->transformers,
                             .file = made.file.string(),
                             .is_used = uses_own_code() || !is_hand_written(type_)};
    for (const program::Entry& entry : made.program->entries)
      recorded.classes.push_back(printable(entry.name));
    return recorded;
  } catch (const store::NotRecorded& reason) {
    keys_.refuse("model_type", fmt::format("and {}{}", reason.what(), hint_at_own_code()));
  }

 private:
  bool is_built_in() const {
    return is_hand_written(type_) || store::is_shipped(type_) || store::is_overridden(type_);
  }

  bool names_own_code() const {
    const auto map = config_.find("auto_map");
    if (map == config_.end() || !map->is_object()) return false;
    const json::object_t& loaders = map->get_ref<const json::object_t&>();
    return std::ranges::any_of(
        loaders, [](const auto& loader) { return loader.first.starts_with("AutoModel"); });
  }

  bool uses_own_code() const { return options_.job_trusts_code && names_own_code(); }

  std::string_view hint_at_own_code() const {
    return names_own_code() && !options_.user_trusts_code
               ? " The config names the model's own code. If you trust it, give dryfit itself "
                 "--trust_remote_code, and it runs that code to record it."
               : "";
  }

  [[noreturn]] void refuse_type(const store::NotRecorded& reason) const {
    std::string hint(hint_at_own_code());
    if (!names_own_code())
      hint =
          fmt::format(" If that is a typo, the nearest is '{}'.", nearest(type_, built_in_types()));
    keys_.refuse("model_type",
                 fmt::format("{}which is not built in, and {}{}",
                             type_ == to_lower(keys_.text("model_type"))
                                 ? ""
                                 : fmt::format("with layer_types, so it loads as '{}', ", type_),
                             reason.what(), hint));
  }

  json for_program(bool own_code) const {
    json config = architecture_alone(respelled(config_, name_));
    config["model_type"] = own_code ? keys_.text("model_type") : type_;
    return config;
  }

  // `config` gains the names of the model's own classes.
  store::Request request(json& config, bool own_code) const {
    store::Request wanted = {.model_type = type_,
                             .config = config,
                             .folder = options_.folder,
                             .transformers = options_.transformers,
                             .records = options_.records};
    if (!own_code) return wanted;
    RemoteCode code = read_remote_code(config_.at("auto_map"), options_.folder);
    if (code.modules.empty()) throw store::NotRecorded("its auto_map names no class.");
    config["auto_map"] = std::move(code.auto_map);
    wanted.code = std::move(code.modules);
    wanted.records &= options_.user_trusts_code;
    wanted.has_fallback = is_built_in();
    return wanted;
  }

  ModelConfig read_stock() const {
    // A hand-written family loads its vision tower, and cannot run it.
    const bool needs_tower =
        options_.has_images && keys_.has_value("vision_config") && store::is_shipped(type_);
    if (is_hand_written(type_) && !needs_tower && !store::is_overridden(type_))
      return read_hand_written();
    try {
      return read_with_program(false);
    } catch (const store::NotRecorded& reason) {
      refuse_type(reason);
    }
  }

  ModelConfig read_hand_written() const {
    ModelConfig model{.name = name_, .model_type = type_};
    Dimensions sizes;
    if (const auto* row = std::ranges::find(kFamilies, type_, &FamilyRow::model_type);
        row != kFamilies.end()) {
      refuse_unmodelled_options(keys_,
                                row->family == Family::Mixtral || row->family == Family::Qwen3Moe);
      if (row->multimodal) refuse_unmodelled_options(keys_.object("text_config"));
      read_decoder(keys_, *row, sizes, model);
    } else {
      const EncoderRow& encoder =
          *std::ranges::find(encoder_families(), type_, &EncoderRow::model_type);
      refuse_unmodelled_options(keys_);
      model.family = encoder.family;
      model.task = encoder.task;
      encoder.read(keys_, sizes, model);
    }
    describe_family(model);
    sizes.note_defaults(model.notes);
    read_common_keys(model);
    return model;
  }

  ModelConfig read_with_program(bool own_code) const {
    refuse_unrecorded_options(keys_);
    refuse_unrecorded_options(keys_.object("text_config"));
    ModelConfig common{.name = name_, .model_type = type_, .from_remote_code = own_code};
    read_common_keys(common);
    json config = for_program(own_code);
    ModelConfig model;
    store::with_program(request(config, own_code), [&](const store::ProgramPtr& program) {
      model = common;
      read_recorded(program, config, model);
      if (options_.try_out) options_.try_out(model);
    });
    return model;
  }

  void read_common_keys(ModelConfig& model) const {
    model.quantised = read_quantization_config(keys_);
    model.lora_targets =
        default_lora_targets(model.from_remote_code ? keys_.text("model_type") : type_);
    model.labels = read_labels(keys_);
    model.stored_dtype = read_dtype(keys_);
    if (!model.stored_dtype) model.stored_dtype = read_dtype(keys_.object("text_config"));
    read_run_options(keys_, model);
    model.source = {std::make_shared<const json>(config_), options_.folder};
  }

  const json& config_;
  ConfigKeys keys_;
  const std::string& name_;
  const ConfigOptions& options_;
  std::string type_;
};

}  // namespace

ModelConfig read_model_config(const json& config, const std::string& name,
                              const ConfigOptions& options) {
  return ConfigReading(config, name, options).read();
}

ModelConfig parse_model_config(std::string_view text, const std::string& name,
                               const ConfigOptions& options) {
  return read_model_config(parse_python_json(text, name), name, options);
}

ModelConfig read_again(const ModelConfig& model, ConfigOptions options) {
  const auto as_found = [&](ModelConfig again) {
    again.origin = model.origin;
    again.companions = model.companions;
    again.image_processor = model.image_processor;
    for (const std::string& note : model.notes) {
      if (std::ranges::count(again.notes, note) == 0) again.notes.push_back(note);
    }
    return again;
  };
  options.folder = model.source.folder;
  if (options.try_out) {
    options.try_out = [&, inner = options.try_out](const ModelConfig& again) {
      inner(as_found(again));
    };
  }
  return as_found(read_model_config(*model.source.config, model.name, options));
}

RecordedType record_model_config(const json& config, const std::string& name,
                                 const ConfigOptions& options) {
  return ConfigReading(config, name, options).record();
}

std::vector<std::string> built_in_types() {
  std::set<std::string> types;
  for (const std::string& type : store::shipped_types()) types.insert(type);
  for (const FamilyRow& row : kFamilies) types.emplace(row.model_type);
  for (const EncoderRow& row : encoder_families()) types.emplace(row.model_type);
  return {types.begin(), types.end()};
}

}  // namespace dryfit
