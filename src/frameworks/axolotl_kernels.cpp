// Axolotl's attention, its plugins and its LoRA kernels.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"
#include "frameworks/axolotl.h"
#include "job/job.h"

namespace dryfit {
namespace {

// For a fused kernel that does what the stock code does, and saves no more.
void count_stock_code(Reader& reader, const Document::Key& key) {
  reader.settings.diagnostics.push_back(
      note(Code::UpperBound,
           fmt::format("{} in {} is not modelled. The stock code, which needs more, is counted.",
                       printable(key.origin.key), printable(key.origin.place))));
}

// normalize_attn_implementation: the older switches, of which the first that is on counts.
std::optional<Document::Key> take_axolotl_attention(Reader& reader) {
  static constexpr std::pair<const char*, const char*> kSwitches[] = {
      {"xformers_attention", "xformers"},
      {"sage_attention", "sage"},
      {"flex_attention", "flex_attention"},
      {"flash_attention", "flash_attention_2"},
      {"sdp_attention", "sdpa"},
      {"eager_attention", "eager"}};
  std::optional<Document::Key> chosen = reader.take("attn_implementation");
  const bool is_named = chosen.has_value();
  for (const auto& [name, kernel] : kSwitches) {
    const auto key = reader.take_if_on(name);
    if (key && is_named)
      foresee_axolotl_refusal(reader, name, fmt::format("{} beside attn_implementation", name));
    if (key && !chosen) chosen = {kernel, key->origin};
  }
  return chosen;
}

struct AxolotlPlugins {
  std::optional<Document::Key> key;
  Names names;  // of their classes, in lower case

  // Past the last for one that is not listed.
  auto place_of(std::string_view name) const { return std::ranges::find(names, name); }
  bool has(std::string_view name) const { return place_of(name) != names.end(); }
};

// Each with the keys that only it reads.
void doubt_other_plugins(Reader& reader, const AxolotlPlugins& plugins) {
  for (const std::string& plugin : split(plugins.key.value_or(Document::Key{}).text, ",")) {
    if (is_among(to_lower(trim(plugin.substr(plugin.rfind('.') + 1))),
                 "ligerplugin cutcrossentropyplugin lmevalplugin swanlabplugin kernelsplugin "
                 "expertparallelplugin"))
      continue;
    reader.settings.doubt("plugins",
                          fmt::format("The plugin {} is not modelled.", printable(plugin)));
  }
  reader.document.drop("dense_mixer grokfast_* llmcompressor.* mora.* nemo_gym_* spectrum_*");
  constexpr std::string_view kOfKernelsPlugin =
      "expert_backend nonexpert_quantization moe_* use_scattermoe use_sonicmoe use_dsv4_kernels "
      "use_glm_dsa_kernels dsv4_* gemma4_fp8_nonexpert gemma4_nf4_nonexpert nvfp4_*";
  plugins.has("kernelsplugin") ? reader.doubt_all(kOfKernelsPlugin)
                               : reader.document.drop(kOfKernelsPlugin);
  if (const auto key = reader.take("experts_implementation"); key && key->text != "grouped_mm")
    reader.doubt(*key, "is modelled only as grouped_mm");
}

// LigerPlugin.pre_model_load: a kernel is off unless its key is on.
void read_axolotl_liger(Reader& reader, bool has_plugin, bool loss_is_replaced) {
  static constexpr std::pair<const char*, const char*> kSwitches[] = {
      {"liger_fused_linear_cross_entropy", "fused_linear_cross_entropy"},
      {"liger_cross_entropy", "cross_entropy"},
      {"liger_rope", "rope"},
      {"liger_rms_norm", "rms_norm"},
      {"liger_layer_norm", "layer_norm"},
      {"liger_glu_activation liger_swiglu", "swiglu geglu"}};
  std::optional<Document::Key> first;
  Names config;
  for (const auto& [names, kernels] : kSwitches) {
    bool on = false;
    for (const std::string& name : split(names, " ")) {
      const auto key = reader.take_if_on(name);
      if (!key || (loss_is_replaced && name == "liger_fused_linear_cross_entropy")) continue;
      on = true;
      if (!first) first = key;
    }
    for (const std::string& kernel : split(kernels, " "))
      config.push_back(fmt::format("{}={}", kernel, on));
  }
  if (!has_plugin) reader.document.drop("liger_*");
  if (const auto key = reader.take_if_on("liger_rms_norm_gated")) count_stock_code(reader, *key);
  if (!first) return;
  if (!has_plugin) return reader.note_unused(*first, "plugins does not list Liger's");
  if (!is_axolotl_sft(reader)) return count_stock_code(reader, *first);
  if (reader.settings.is_flag("use_liger_kernel")) return;
  reader.set("use_liger_kernel", "true", *first);
  reader.set("liger_kernel_config", fmt::format("{}", fmt::join(config, ",")), *first);
}

bool says_on(const Document& document, std::string_view name) {
  const Document::Key* key = document.find(name);
  return key != nullptr && parse_boolean(key->text) == true;
}

// Its model_support turns the kernels off for some types. For Mistral 3 it patches the attention of
// another class than the newer models have.
void drop_unsupported_kernels(const ModelConfig& model, Settings& settings) {
  const auto parts = settings.get<Names>("lora_kernels");
  if (!parts || settings.is_flag("lora_kernels") ||
      !is_among(model.model_type, "paddleocr_vl muse_glimmer qwen4_exp qwen4_exp_text mistral3"))
    return;
  const bool keeps_mlp = model.model_type == "mistral3" && std::ranges::count(*parts, "mlp") > 0;
  settings.erase("lora_kernels");
  settings.suggest("lora_kernels", keeps_mlp ? "mlp" : "none",
                   "all that Axolotl fuses in this model");
}

// check_cross_entropy_conflicts
void foresee_two_losses(Reader& reader) {
  Names losses = {"cut_cross_entropy", "chunked_cross_entropy", "liger_cross_entropy",
                  "liger_fused_linear_cross_entropy"};
  std::erase_if(losses, [&](const std::string& name) { return !says_on(reader.document, name); });
  if (losses.size() > 1)
    foresee_axolotl_refusal(reader, losses[0], fmt::format("{}", fmt::join(losses, " beside ")));
}

}  // namespace

AxolotlAttention read_axolotl_attention(Reader& reader) {
  if (const auto key = reader.take_if_on("fused_attn_kernel")) count_stock_code(reader, *key);
  if (const auto key = take_axolotl_attention(reader)) {
    const std::string name = to_lower(trim(key->text.substr(0, key->text.find_first_of(":@"))));
    const bool is_modelled =
        is_among(as_name(name), "eager sdpa flash_attention_2 kernels_community/flash_attn2");
    reader.set("attn_implementation", is_modelled ? name : "flash_attention_2", *key);
    if (!is_modelled && !reader.settings.is_flag("attn_implementation")) {
      reader.doubt(*key,
                   fmt::format("asks for {}, which is not modelled, and is planned as "
                               "FlashAttention-2",
                               printable(name)),
                   Code::StandIn);
    }
  }
  const auto attention = reader.settings.get<Attention>("attn_implementation");
  return {attention == Attention::FlashAttention2, attention == Attention::Sdpa};
}

bool read_axolotl_plugins(Reader& reader) {
  foresee_two_losses(reader);
  AxolotlPlugins plugins = {reader.take("plugins"), {}};
  for (const std::string& plugin : split(plugins.key.value_or(Document::Key{}).text, ","))
    plugins.names.push_back(to_lower(trim(plugin.substr(plugin.rfind('.') + 1))));
  doubt_other_plugins(reader, plugins);

  // Cut cross-entropy is on as soon as its plugin is listed.
  const bool has_cut = plugins.has("cutcrossentropyplugin");
  std::optional<Document::Key> cut = has_cut ? plugins.key : std::nullopt;
  if (reader.document.has("cut_cross_entropy")) cut = reader.take_if_on("cut_cross_entropy");
  if (cut && !has_cut) reader.note_unused(*cut, "plugins does not list CutCrossEntropyPlugin");
  const bool cuts = cut && has_cut;
  // Each of the two losses replaces the model's forward pass, so the later plugin's runs.
  const bool has_liger = plugins.has("ligerplugin");
  const bool liger_wins =
      has_liger && says_on(reader.document, "liger_fused_linear_cross_entropy") &&
      plugins.place_of("ligerplugin") > plugins.place_of("cutcrossentropyplugin");
  if (cuts && !is_axolotl_sft(reader)) {
    reader.note_unused(*cut,
                       "this method takes its loss from the logits, with no cut cross-entropy");
  } else if (cuts && !liger_wins) {
    reader.set("cut_cross_entropy", "true", *cut);
  }
  read_axolotl_liger(reader, has_liger, cuts && !liger_wins);
  reader.suggest("Axolotl", {{"liger_in_evaluation", "false"}});
  return cuts;
}

// check_auto_enable_lora_kernels: all are on, unless one is named or something is in their way.
void read_axolotl_lora_kernels(Reader& reader) {
  Settings& settings = reader.settings;
  const bool is_named = reader.document.has_any(
      "lora_mlp_kernel lora_qkv_kernel lora_o_kernel lora_embedding_kernel");
  reader.take_flag("lora_embedding_kernel");  // it saves no more than PEFT's layer
  Names parts;
  std::optional<Document::Key> last;
  for (const char* part : {"mlp", "qkv", "o"}) {
    const auto key = reader.take_if_on(fmt::format("lora_{}_kernel", part));
    if (!key) continue;
    parts.emplace_back(part);
    last = key;
  }
  if (!settings.has("lora_r")) return;
  settings.for_model.emplace_back(drop_unsupported_kernels);
  const bool under_fsdp1 = settings.has("fsdp") && settings.get<std::int64_t>("fsdp_version") == 1;
  const char* obstacle = reader.is_on("load_in_8bit")        ? "load_in_8bit"
                         : reader.is_on("trust_remote_code") ? "trust_remote_code"
                         : under_fsdp1                       ? "FSDP1"
                                                             : nullptr;
  if (last && obstacle != nullptr) {
    foresee_axolotl_refusal(reader, last->origin.key,
                            fmt::format("its LoRA kernels beside {}", obstacle));
  } else if (last) {
    reader.set("lora_kernels", fmt::format("{}", fmt::join(parts, ",")), *last);
  } else if (!is_named && obstacle == nullptr && is_axolotl_sft(reader)) {
    settings.suggest("lora_kernels", "mlp,qkv,o", "Axolotl turns them on unasked");
  }
}

}  // namespace dryfit
