// Axolotl's recipes, with the defaults that its source has.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "frameworks/reader.h"
#include "input/key_signs.h"
#include "job/job.h"

namespace dryfit {
namespace {

using Key = Document::Key;

const KeyTable& axolotl_keys() {
  using enum KeyRow::Use;
  // clang-format off
  static const KeyTable kTable = {.rows = {
    {"model", "base_model"}, {"trust_remote_code"}, {"num_labels"},
    {"per_device_train_batch_size", "micro_batch_size"},
    {.setting = "gradient_accumulation_steps", .beside = {if_there("batch_size", nullptr)}},
    {"per_device_eval_batch_size", "eval_batch_size"},
    {"max_length", "sequence_len"}, {"fixed_length", "pad_to_sequence_len"}, {"pad_to_multiple_of"},
    {"packing", "sample_packing"}, {"image_size"},
    {"bf16"}, {"fp16"}, {"gradient_checkpointing", "gradient_checkpointing"},
    {.setting = "attn_implementation", .beside = {if_there("flash_attention", nullptr), if_there("sdp_attention", nullptr), if_there("eager_attention", nullptr)}},
    {.setting = "use_liger_kernel", .keys = "liger_rope", .values = {{"true", "true"}},
     .beside = {{"plugins", "axolotl.integrations.liger.LigerPlugin", Assignment::When::Append}, {"liger_rms_norm", true},
                {"liger_glu_activation", true}, {"liger_fused_linear_cross_entropy", true}}, .use = Write},
    {"optim", "optimizer"},
    {.setting = "lora_r", .keys = "lora_r", .beside = {{"adapter", "lora"}, {"lora_alpha", 32}, {"lora_dropout", 0.0}}},
    {.setting = "lora_target_modules", .keys = "lora_target_linear", .values = {{"true", "all-linear"}}, .use = Write},
    {"lora_target_modules"}, {"lora_target_parameters"}, {"lora_modules_to_save"}, {"lora_dropout"},
    {"use_dora", "peft_use_dora"},
    {.setting = "load_in_4bit", .beside = {{"adapter", "qlora"}}}, {"load_in_8bit"},
    {"use_bnb_nested_quant", "bnb_config_kwargs.bnb_4bit_use_double_quant"},
    {.setting = "deepspeed", .use = Write},
    {.setting = "fsdp_offload_params", .keys = "fsdp_config.fsdp_offload_params fsdp_config.offload_params", .use = Write},
  },
      // clang-format on
      .refused = {{"rl reward_model process_reward_model", "preference or reinforcement training"},
                  {"kd_trainer", "distillation"}},
      .unsure =
          "chunked_cross_entropy liger_* unsloth_* lora_* peft* relora* lisa_* qat.* "
          "unfrozen_parameters *_attention sdpa_varlen flash_* tiled_mlp quantize_moe_experts "
          "do_bench_eval do_causal_lm_eval generate_samples batch_flattening deepcompile use_eaft "
          "use_pose use_onebitllms scaling_softmax device_map dp_* overrides_of_* "
          "revision_of_model "
          "bnb_config_kwargs.* fix_untrained_tokens reinit_weights "
          "model_config.* use_scattermoe use_sonicmoe",
      .harmless =
          "tokenizer_* lora_model_dir lora_fan_in_fan_out lora_alpha_pattern.* loraplus_* "
          "lora_on_cpu "
          "peft_use_rslora peft_layers_pattern peft_ensure_weight_tying merge_* num_epochs "
          "evals_per_epoch saves_per_epoch eval_sample_packing eval_table_size eval_max_new_tokens "
          "eval_causal_lm_metrics loss_watchdog_* special_tokens.* tokens added_tokens_overrides.* "
          "train_on_inputs sample_packing_* min_sample_len excess_length_strategy shuffle_* "
          "curriculum_sampling skip_prepare_dataset *_multipack_buffer_size pretraining_dataset* "
          "early_stopping_patience strict auto_resume_from_checkpoints eot_tokens embedding_lr* "
          "cosine_* gc_steps gc_collect_steps profiler_* include_tkps *_derived_model "
          "hf_use_auth_token "
          "default_system_message embeddings_skip_upcast qlora_sharded_model_loading mlflow_* "
          "comet_* "
          "swanlab_* otel_* gradio_* ray_* use_wandb use_swanlab use_tensorboard use_mlflow "
          "use_comet "
          "use_trackio use_otel_metrics use_ray lm_eval_*"};
  return kTable;
}

void read_axolotl_targets(Reader& reader) {
  Document& document = reader.document;
  const std::optional<Key> all = reader.take_if_on("lora_target_linear");
  const Key* named = document.find("lora_target_modules");
  if (!all) return;
  if (named != nullptr && !reader.settings.is_flag("lora_target_modules") &&
      (named->text.find("embed") != std::string::npos ||
       named->text.find("lm_head") != std::string::npos)) {
    reader.doubt(*named,
                 "adds the embedding or the head to all linear layers, which is not modelled");
  }
  reader.set("lora_target_modules", "all-linear", *all);
  document.take("lora_target_modules");
}

void read_axolotl_adapter(Reader& reader) {
  Document& document = reader.document;
  const std::optional<Key> adapter = reader.take("adapter");
  if (!adapter) return document.drop("lora_* peft_*");
  const std::string kind = as_name(adapter->text);
  if (kind != "lora" && kind != "qlora") refuse_value(*adapter, "lora and qlora");
  if (!document.has("lora_r") && !reader.settings.has("lora_r")) {
    throw Error("{}: adapter is {}, but lora_r is missing. Add it.",
                printable(adapter->origin.place), printable(adapter->text));
  }
  // ModelLoader._set_quantization_config
  if (kind == "qlora") {
    reader.set("load_in_4bit", "true", *adapter);
  } else if (const auto key = reader.take_if_on("load_in_4bit")) {
    reader.note_unused(*key, "Axolotl loads in 4 bits only for adapter: qlora");
  }
  read_axolotl_targets(reader);
  read_adapter_init(reader, "peft_init_lora_weights");
}

// LigerPlugin.pre_model_load: a kernel is off unless its key is on.
void read_axolotl_liger(Reader& reader, bool has_plugin) {
  static constexpr std::pair<const char*, const char*> kSwitches[] = {
      {"liger_fused_linear_cross_entropy", "fused_linear_cross_entropy"},
      {"liger_cross_entropy", "cross_entropy"},
      {"liger_rope", "rope"},
      {"liger_rms_norm", "rms_norm"},
      {"liger_layer_norm", "layer_norm"},
      {"liger_glu_activation liger_swiglu", "swiglu geglu"}};
  std::optional<Key> first;
  Names config;
  for (const auto& [names, kernels] : kSwitches) {
    bool on = false;
    for (const std::string& name : split(names, " ")) {
      const std::optional<Key> key = reader.take_if_on(name);
      on |= key.has_value();
      if (!first) first = key;
    }
    for (const std::string& kernel : split(kernels, " "))
      config.push_back(fmt::format("{}={}", kernel, on));
  }
  if (!has_plugin) reader.document.drop("liger_*");
  if (!first) return;
  if (!has_plugin) return reader.note_unused(*first, "plugins does not list Liger's");
  reader.set("use_liger_kernel", "true", *first);
  reader.set("liger_kernel_config", fmt::format("{}", fmt::join(config, ",")), *first);
}

// It is on as soon as its plugin is listed.
void read_axolotl_cut_loss(Reader& reader, const std::optional<Key>& plugin) {
  const bool has_key = reader.document.has("cut_cross_entropy");
  const std::optional<Key> on = has_key ? reader.take_if_on("cut_cross_entropy") : plugin;
  if (!on) return;
  if (!plugin) return reader.note_unused(*on, "plugins does not list CutCrossEntropyPlugin");
  reader.set("cut_cross_entropy", "true", *on);
}

void read_axolotl_plugins(Reader& reader) {
  const std::optional<Key> plugins = reader.take("plugins");
  bool liger = false;
  bool cut = false;
  for (const std::string& plugin : split(plugins.value_or(Key{}).text, ",")) {
    const std::string name = to_lower(plugin.substr(plugin.rfind('.') + 1));
    liger |= name == "ligerplugin";
    cut |= name == "cutcrossentropyplugin";
    if (is_among(name, "ligerplugin cutcrossentropyplugin lmevalplugin swanlabplugin")) continue;
    reader.settings.doubt("plugins",
                          fmt::format("The plugin {} is not modelled.", printable(plugin)));
  }
  read_axolotl_liger(reader, liger);
  read_axolotl_cut_loss(reader, cut ? plugins : std::nullopt);
}

void read_axolotl_batches(Reader& reader) {
  Document& document = reader.document;
  for (const auto& [name, key] : document.extract("val_set_size test_datasets").keys) {
    if (parse_number(key.text) != 0.0)
      reader.settings.suggest("do_eval", "true", "the recipe has a validation set");
  }
  document.drop("eval_strategy");
  const auto per_rank = reader.take("batch_size");
  if (!per_rank || document.has("gradient_accumulation_steps")) return;
  const Key* micro = document.find("micro_batch_size");
  const std::int64_t sequences = micro != nullptr ? parse_integer(micro->text).value_or(1) : 1;
  reader.set("gradient_accumulation_steps",
             std::to_string(parse_integer(per_rank->text).value_or(0) /
                            std::max<std::int64_t>(sequences, 1)),
             *per_rank);
}

void suggest_for_axolotl(Reader& reader) {
  Settings& settings = reader.settings;
  // resolve_dtype. Its "auto" counts emulated bf16, so a T4 gets it too.
  if (!reader.is_on("fp16")) reader.suggest("Axolotl", {{"bf16", "true"}});
  const bool half = reader.is_on("bf16") || reader.is_on("fp16");
  reader.suggest("Axolotl", {{"dtype", !half                  ? "fp32"
                                       : reader.is_on("bf16") ? "bf16"
                                                              : "fp16"},
                             {"per_device_train_batch_size", "1"},
                             {"max_length", "512"},
                             {"alloc_conf", "expandable_segments:True"},
                             {"optim", "adamw_torch_fused"},
                             {"use_reentrant", "true"},
                             {"use_bnb_nested_quant", "true"},
                             {"kbit_upcast", "none"},
                             {"use_cache", "false"}});
  reader.suggest("Axolotl", {{"per_device_eval_batch_size",
                              settings.find("per_device_train_batch_size")->text}});
  // ModelLoader._configure_embedding_dtypes
  if (half && !settings.has("lora_r") && !settings.has("fsdp") && !settings.has("deepspeed") &&
      !settings.has("zero_stage") &&
      settings.get<Attention>("attn_implementation") != Attention::FlashAttention2) {
    settings.doubt(
        "attn_implementation",
        "Without FlashAttention, Axolotl trains the embedding, the head and the norms of a "
        "full fine-tune in fp32. That is not modelled.");
  }
}

void read_axolotl(Reader& reader) {
  Document& document = reader.document;
  document.drop("gptq gptq_disable_exllama");  // the model's config says so too
  reader.refuse_splitting("sequence_parallel_degree context_parallel_size tensor_parallel_size");
  reader.settings.program = "Axolotl";
  reader.settings.suggest("framework", "transformers", "Axolotl trains with the Trainer");
  read_axolotl_adapter(reader);
  read_axolotl_plugins(reader);
  for (const auto& [name, kernel] : {std::pair("flash_attention", "flash_attention_2"),
                                     {"sdp_attention", "sdpa"},
                                     {"eager_attention", "eager"}}) {
    if (const auto key = reader.take_if_on(name)) reader.set("attn_implementation", kernel, *key);
  }
  if (const Key* kind = document.find("gradient_checkpointing");
      kind != nullptr && !parse_boolean(kind->text)) {
    reader.set("gradient_checkpointing", "true", *kind);
    reader.doubt_all("gradient_checkpointing");
  }
  if (reader.take("processor_type"))
    reader.settings.suggest("images", "1", "the recipe has a processor_type");
  if (const auto key = reader.take_if_on("freeze_mm_modules")) {
    reader.set("freeze_vision_tower", "true", *key);
    reader.set("freeze_multi_modal_projector", "true", *key);
  }
  document.drop("image_resize_algorithm");
  reader.doubt_all("activation_offloading", "is Axolotl's own kind, which is not modelled");
  read_axolotl_batches(reader);
  read_fsdp(reader, FsdpSpelling::Accelerate);
  reader.copy(axolotl_keys().rows);
  read_training_arguments(reader);
  suggest_for_axolotl(reader);

  if (const auto key = reader.take("eval_sequence_len");
      key && parse_integer(key->text) > reader.settings.get<std::int64_t>("max_length"))
    reader.doubt(*key, "is above the length of training, which is the only one modelled");
  if (const auto key = reader.take("base_model_config");
      key && key->text != reader.settings.get<std::string>("model") &&
      !reader.settings.is_flag("model"))
    reader.doubt(*key, "chooses another config than the one read. Give that one with --model");
}

}  // namespace

const Dialect& axolotl_dialect() {
  static const Dialect kDialect = {.name = "axolotl",
                                   .title = "Axolotl",
                                   .signs = "base_model sequence_len",
                                   .commands = "axolotl",
                                   .subcommands = "train",
                                   .keys = axolotl_keys(),
                                   .read = read_axolotl};
  return kDialect;
}

}  // namespace dryfit
