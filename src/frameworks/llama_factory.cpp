// LLaMA-Factory's recipes and flags, with the defaults that its source has.

#include <algorithm>

#include "core/text.h"
#include "frameworks/reader.h"
#include "input/key_signs.h"

namespace dryfit {
namespace {

const KeyTable& factory_keys() {
  using enum KeyRow::Use;
  // clang-format off
  static const KeyTable kTable = {.rows = {
    {"model"}, {"trust_remote_code"}, {"max_length", "cutoff_len"}, {"packing"},
    {"image_max_pixels"}, {"image_min_pixels"},
    {"freeze_vision_tower"}, {"freeze_multi_modal_projector"}, {"freeze_language_model"},
    {.setting = "attn_implementation", .keys = "flash_attn", .values = {{"fa2", "flash_attention_2"}}, .use = Write},
    {"attn_implementation", "flash_attn"},
    {.setting = "gradient_checkpointing", .keys = "disable_gradient_checkpointing", .values = {{"false", "true"}}, .beside = {if_there("gradient_checkpointing", true)}, .use = Write},
    {.setting = "gradient_checkpointing", .keys = "disable_gradient_checkpointing", .values = {{"true", "false"}}, .beside = {if_there("gradient_checkpointing", false)}, .use = Write},
    {"use_reentrant", "use_reentrant_gc"}, {"use_liger_kernel", "enable_liger_kernel"},
    {.setting = "dtype", .keys = "pure_bf16", .values = {{"true", "bf16"}}, .use = Write},
    {.setting = "lora_r", .keys = "lora_rank", .beside = {{"finetuning_type", "lora"}}},
    {.setting = "lora_target_modules", .keys = "lora_target", .values = {{"all", "all-linear"}}, .use = Write},
    {"lora_target_modules", "lora_target"}, {"lora_modules_to_save", "additional_target"}, {"lora_dropout"}, {"use_dora"},
    {.setting = "load_in_4bit", .keys = "quantization_bit", .values = {{"4", "true"}}, .use = Write},
    {.setting = "load_in_8bit", .keys = "quantization_bit", .values = {{"4", "false"}}, .use = Write},
    {"use_bnb_nested_quant", "double_quantization"},
  },
      // clang-format on
      .unsure =
          "use_apollo use_badam use_adam_mini use_muon use_llama_pro use_unsloth_gc use_kt "
          "use_hyper_parallel use_v1_kernels use_dft_loss use_asft_loss use_eaft_loss "
          "upcast_layernorm "
          "upcast_lmhead_output shift_attn neat_packing compute_accuracy adapter_name_or_path "
          "mixture_of_depths pissa_init resize_vocab add_tokens add_special_tokens "
          "new_special_tokens_config train_from_scratch quantization_device_map",
      .harmless =
          "template max_samples plot_loss val_size eval_dataset eval_on_each_dataset "
          "eval_num_beams "
          "train_on_prompt mask_history media_dir buffer_size mix_strategy interleave_probs "
          "ignore_pad_token_for_loss tool_format default_system *_thinking tokenized_path "
          "disable_shuffling early_stopping_steps include_effective_tokens_per_second rope_scaling "
          "quantization_type loraplus_* create_new_adapter moe_aux_loss_coef max_new_tokens top_* "
          "temperature *_hub_token print_param_status swanlab_* use_swanlab ray_* profiler_* "
          // These do nothing unless their method is on.
          "galore_* apollo_* badam_* pissa_* freeze_* oft_* pref_* kt_* asft_* eaft_* vllm_* "
          "infer_*"};
  return kTable;
}

void refuse_other_factories(Reader& reader) {
  reader.refuse("train_dataset model_class dist_config.* peft_config.*",
                "LLaMA-Factory's v1 trainer");
  reader.refuse_splitting(
      "tensor_model_parallel_size pipeline_model_parallel_size expert_model_parallel_size "
      "context_parallel_size");
  reader.refuse("use_distributed_optimizer use_mca use_megatron_bridge", "Megatron");
  if (const auto stage = reader.take("stage"); stage && !is_among(as_name(stage->text), "sft pt"))
    refuse_value(*stage, "sft and pt");
}

// Returns whether it is LoRA.
bool read_factory_method(Reader& reader) {
  Document& document = reader.document;
  const std::optional<Reader::Key> method = reader.take("finetuning_type");
  const std::string kind = method ? as_name(method->text) : "lora";
  const bool lora = kind == "lora" || reader.settings.is_flag("lora_r");
  if (method && !lora && kind != "full") refuse_value(*method, "lora and full");
  if (!lora) document.drop("lora_* additional_target");
  if (const Reader::Key* targets = document.find("lora_target");
      targets != nullptr && trim(targets->text) == "all") {
    reader.set("lora_target_modules", "all-linear", *targets);
    document.take("lora_target");
  }
  if (const Reader::Key* saved = document.find("additional_target"))
    reader.doubt(*saved, "is trained in fp32, and is planned in the dtype of the other weights");
  if (const auto bits = reader.take("quantization_bit"); bits && !is_off(*bits)) {
    if (parse_integer(bits->text) != 4 && parse_integer(bits->text) != 8)
      refuse_value(*bits, "4 and 8");
    reader.set(
        parse_integer(bits->text) == 4 ? SettingKey("load_in_4bit") : SettingKey("load_in_8bit"),
        "true", *bits);
  }
  if (const auto how = reader.take("quantization_method");
      how && !is_among(as_name(how->text), "bnb bitsandbytes"))
    refuse_value(*how, "bnb");
  return lora;
}

// _create_galore_optimizer, which takes the kind from `optim`.
void read_factory_galore(Reader& reader, const Reader::Key& on) {
  const auto text_or = [&](const char* name, const char* usual) {
    const auto key = reader.take(name);
    return key ? std::string(trim(key->text)) : usual;
  };
  const std::string base = as_name(text_or("optim", "adamw_torch"));
  const char* kind = base == "adafactor"      ? "adafactor"
                     : base.ends_with("8bit") ? "adamw_8bit"
                                              : "adamw";
  const bool layerwise = reader.take_flag("galore_layerwise") == true;
  reader.set("optim", fmt::format("galore_{}{}", kind, layerwise ? "_layerwise" : ""), on);
  reader.document.drop("optim_args optim_target_modules");
  const std::string rank = text_or("galore_rank", "16");
  reader.set("optim_args",
             fmt::format("rank={},proj_type={}", rank, text_or("galore_proj_type", "std")), on);
  const std::string targets = text_or("galore_target", "all");
  reader.set("optim_target_modules", targets == "all" ? "(?!lm_head).*" : targets, on);
}

void read_factory_optimizer(Reader& reader) {
  if (const auto galore = reader.take_if_on("use_galore")) {
    read_factory_galore(reader, *galore);
  } else if (const auto muon = reader.take_if_on("use_muon")) {
    reader.document.drop("optim");
    reader.set("optim", "muon", *muon);
  }
}

void read_llama_factory(Reader& reader) {
  Document& document = reader.document;
  refuse_other_factories(reader);
  reader.settings.program = "LLaMA-Factory";
  reader.settings.suggest("framework", "transformers", "LLaMA-Factory trains with the Trainer");
  const bool lora = read_factory_method(reader);
  // prepare_model_for_training asks this key alone.
  document.take("gradient_checkpointing");
  if (const auto off = reader.take_if_on("disable_gradient_checkpointing"))
    reader.set("gradient_checkpointing", "false", *off);
  document.drop("max_length");  // of what it generates
  const bool pure = reader.take_flag("pure_bf16") == true;
  read_factory_optimizer(reader);
  reader.copy(factory_keys().rows);
  read_training_arguments(reader);

  // load_model keeps the checkpoint's dtype, and init_adapter casts what is trained to fp32.
  if (lora)
    reader.suggest("LLaMA-Factory", {{"lora_r", "8"}, {"lora_target_modules", "all-linear"}});
  reader.suggest("LLaMA-Factory", {{"dtype", lora || pure ? "auto" : "fp32"},
                                   {"max_length", "2048"},
                                   {"gradient_checkpointing", "true"},
                                   {"use_reentrant", "true"},
                                   {"use_bnb_nested_quant", "true"},
                                   {"kbit_upcast", "none"},
                                   {"use_cache", "false"},
                                   {"image_max_pixels", "589824"},
                                   {"image_min_pixels", "1024"},
                                   {"freeze_vision_tower", "true"},
                                   {"freeze_multi_modal_projector", "true"}});
  reader.doubt_all("image_* video_* audio_*", "is for media in a way that is not modelled");
}

Assignments write_for_factory(const Change& change, const Document& document, const Job& /*job*/) {
  const Assignments own = write_change(factory_keys().rows, change, document);
  return own.empty() ? write_training_argument(change, document) : own;
}

bool are_factory_flags(const Document& flags) {
  const auto count =
      std::ranges::count_if(std::array{"stage", "template", "cutoff_len", "lora_target"},
                            [&](const char* name) { return flags.has(name); });
  return flags.has("finetuning_type") || count > 1;
}

// llamafactory/launcher.py: it calls torchrun when it is forced to, or sees several devices.
void launch_factory(Launching& line) {
  const bool is_forced = line.is_on("FORCE_TORCHRUN", false);
  const Launching::Count visible = line.visible_devices();
  const Launching::Count each = visible == 1 && !is_forced ? 1 : line.count_of("NPROC_PER_NODE");
  if (visible.value_or(line.devices_by_flags().value_or(each.value_or(1))) == 1 && !is_forced)
    return line.start_one_process();
  line.start_group(each, line.count_of("NNODES"), "NPROC_PER_NODE");
  Settings& settings = line.settings();
  if (!line.is_on("OPTIM_TORCH", true) || settings.is_flag("alloc_conf")) return;
  settings.erase("alloc_conf");
  settings.suggest("alloc_conf", "expandable_segments:True",
                   "LLaMA-Factory sets it under torchrun");
}

}  // namespace

const Dialect& llama_factory_dialect() {
  static const Dialect kDialect = {.name = "llamafactory",
                                   .title = "LLaMA-Factory",
                                   .signs = "finetuning_type cutoff_len lora_target template",
                                   .commands = "llamafactory-cli lmf llamafactory.cli",
                                   .subcommands = "train",
                                   .owns_flags = are_factory_flags,
                                   .launch = launch_factory,
                                   .variables = "NPROC_PER_NODE NNODES FORCE_TORCHRUN OPTIM_TORCH",
                                   .keys = factory_keys(),
                                   .read = read_llama_factory,
                                   .write = write_for_factory};
  return kDialect;
}

}  // namespace dryfit
