// The recipes of Axolotl, LLaMA-Factory and Donut, and PEFT's adapter_config.json, each
// with the defaults that its framework's source has.

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/reader.h"

namespace dryfit {
namespace {

using Key = Document::Key;

std::string word_of(const std::optional<Key>& key, std::string_view fallback = "") {
  return key ? to_lower(trim(key->text)) : std::string(fallback);
}

// Loads the model in whatever autocast computes in.
void load_in_compute_dtype(Reader& reader, std::string_view whose) {
  if (reader.is_on("bf16") || reader.is_on("fp16"))
    reader.suggest(whose, {{"dtype", reader.is_on("bf16") ? "bf16" : "fp16"}});
}

void read_axolotl_adapter(Reader& reader) {
  Document& document = reader.document;
  const std::optional<Key> adapter = document.take("adapter");
  if (!adapter) return document.drop("lora_* peft_*");
  if (word_of(adapter) != "lora" && word_of(adapter) != "qlora")
    refuse_value(*adapter, "lora and qlora");
  if (!document.has("lora_r") && !reader.settings.has("lora_r")) {
    throw Error("{}: adapter is {}, but lora_r is missing. Add it.",
                printable(adapter->origin.place), printable(adapter->text));
  }
  if (word_of(adapter) == "qlora") reader.set("load_in_4bit", "true", *adapter);
  if (const auto all = document.take("lora_target_linear");
      all && parse_boolean(all->text) == true) {
    document.take("lora_target_modules");
    reader.set("lora_target_modules", "all-linear", *all);
  }
}

// Its plugin has a switch for each kernel, and the Trainer's flag turns them all on.
void read_axolotl_liger(Reader& reader) {
  Document& document = reader.document;
  const std::optional<Key> loss = document.take("liger_fused_linear_cross_entropy");
  if (!loss || parse_boolean(loss->text) != true) return;
  const auto is_on = [&](const char* name) {
    return document.has(name) && parse_boolean(document.find(name)->text) == true;
  };
  if (is_on("liger_rms_norm") && (is_on("liger_glu_activation") || is_on("liger_swiglu"))) {
    reader.set("use_liger_kernel", "true", *loss);
    document.drop("liger_rms_norm liger_glu_activation liger_swiglu liger_rope liger_layer_norm");
  } else if (!reader.is_on("use_liger_kernel")) {
    reader.settings.suggest("loss_type", "chunked_nll", "it stands in for Liger's loss alone");
  }
}

}  // namespace

void read_axolotl(Reader& reader) {
  Document& document = reader.document;
  reader.refuse("rl reward_model process_reward_model", "preference or reinforcement training");
  reader.refuse("gptq", "a GPTQ model");
  reader.refuse_splitting("sequence_parallel_degree context_parallel_size tensor_parallel_size");
  reader.settings.suggest("framework", "transformers", "Axolotl trains with the Trainer");
  read_axolotl_adapter(reader);
  read_axolotl_liger(reader);
  for (const auto& [name, kernel] : {std::pair("flash_attention", "flash_attention_2"),
                                     {"sdp_attention", "sdpa"},
                                     {"eager_attention", "eager"}}) {
    if (const auto key = document.take(name); key && parse_boolean(key->text) == true)
      reader.set("attn_implementation", kernel, *key);
  }
  if (const Key* kind = document.find("gradient_checkpointing");
      kind != nullptr && !parse_boolean(kind->text)) {
    reader.set("gradient_checkpointing", "true", *kind);
    reader.warn_of("gradient_checkpointing");
  }
  for (const auto& [name, key] : document.extract("val_set_size test_datasets").keys) {
    if (parse_number(key.text) != 0.0)
      reader.settings.suggest("do_eval", "true", "the recipe has a validation set");
  }
  document.drop("eval_strategy");
  if (const auto per_rank = document.take("batch_size");
      per_rank && !document.has("gradient_accumulation_steps")) {
    const std::int64_t micro =
        parse_integer(document.has("micro_batch_size") ? document.find("micro_batch_size")->text
                                                       : "1")
            .value_or(1);
    reader.set("gradient_accumulation_steps",
               std::to_string(parse_integer(per_rank->text).value_or(0) /
                              std::max<std::int64_t>(micro, 1)),
               *per_rank);
  }
  reader.copy("axolotl");
  read_trainer(reader);

  if (!reader.is_on("fp16") && !reader.settings.has("bf16"))
    reader.suggest("Axolotl", {{autocast_key(reader.hardware().device.capability >= 80), "true"}});
  load_in_compute_dtype(reader, "Axolotl");
  reader.suggest("Axolotl", {{"dtype", "fp32"},
                             {"per_device_train_batch_size", "1"},
                             {"max_length", "512"},
                             {"alloc_conf", "expandable_segments:True"},
                             {"optim", "adamw_torch_fused"},
                             {"use_reentrant", "true"},
                             {"use_bnb_nested_quant", "true"},
                             {"kbit_upcast", "none"},
                             {"use_cache", "false"}});
  reader.suggest("Axolotl", {{"per_device_eval_batch_size",
                              reader.settings.find("per_device_train_batch_size")->text}});
  reader.warn_of(
      "cut_cross_entropy chunked_cross_entropy liger_* unsloth_* lora_mlp_kernel lora_qkv_kernel "
      "lora_o_kernel peft_use_dora peft_layers_to_transform "
      "unfrozen_parameters xformers_attention flex_attention s2_attention tiled_mlp relora* lisa_* "
      "quantize_moe_experts qat.* do_bench_eval do_causal_lm_eval");
  document.drop(
      "model_type tokenizer_* base_model_config lora_model_dir lora_fan_in_fan_out num_epochs "
      "evals_per_epoch saves_per_epoch eval_* loss_watchdog_* "
      "special_tokens.* tokens train_on_inputs pad_to_sequence_len sample_packing_* "
      "early_stopping_patience strict plugins mlflow_* comet_* use_tensorboard "
      "cosine_* auto_resume_from_checkpoints eot_tokens pretraining_dataset* use_wandb use_swanlab "
      "swanlab_* use_otel_metrics otel_*");
}

void read_llama_factory(Reader& reader) {
  Document& document = reader.document;
  reader.refuse("train_dataset model_class dist_config.* peft_config.*",
                "LLaMA-Factory's v1 trainer");
  reader.refuse_splitting(
      "tensor_model_parallel_size pipeline_model_parallel_size expert_model_parallel_size "
      "context_parallel_size");
  reader.refuse("use_distributed_optimizer use_mca", "Megatron");
  reader.settings.suggest("framework", "transformers", "LLaMA-Factory trains with the Trainer");
  if (const auto stage = document.take("stage");
      stage && word_of(stage) != "sft" && word_of(stage) != "pt")
    refuse_value(*stage, "sft and pt");
  const std::optional<Key> method = document.take("finetuning_type");
  const bool lora = word_of(method, "lora") == "lora" || reader.settings.is_flag("lora_r");
  if (method && !lora && word_of(method) != "full") refuse_value(*method, "lora and full");
  if (!lora) document.drop("lora_* additional_target");
  if (const Key* targets = document.find("lora_target");
      targets != nullptr && trim(targets->text) == "all") {
    reader.set("lora_target_modules", "all-linear", *targets);
    document.take("lora_target");
  }
  if (const auto bits = document.take("quantization_bit")) {
    if (parse_integer(bits->text) != 4 && parse_integer(bits->text) != 8)
      refuse_value(*bits, "4 and 8");
    reader.set(
        parse_integer(bits->text) == 4 ? SettingKey("load_in_4bit") : SettingKey("load_in_8bit"),
        "true", *bits);
  }
  if (const auto how = document.take("quantization_method");
      how && word_of(how) != "bnb" && word_of(how) != "bitsandbytes")
    refuse_value(*how, "bnb");
  if (const auto off = document.take("disable_gradient_checkpointing");
      off && parse_boolean(off->text) == true)
    reader.set("gradient_checkpointing", "false", *off);
  const bool pure = document.take_flag("pure_bf16") == true;
  reader.copy("llamafactory");
  read_trainer(reader);

  // It casts whatever it trains to fp32.
  if (pure) reader.suggest("LLaMA-Factory", {{"dtype", "bf16"}, {"lora_dtype", "model"}});
  if (!lora) reader.suggest("LLaMA-Factory", {{"dtype", "fp32"}});
  load_in_compute_dtype(reader, "LLaMA-Factory");
  if (lora)
    reader.suggest("LLaMA-Factory", {{"lora_r", "8"}, {"lora_target_modules", "all-linear"}});
  reader.suggest("LLaMA-Factory", {{"dtype", "auto"},
                                   {"max_length", "2048"},
                                   {"gradient_checkpointing", "true"},
                                   {"use_reentrant", "true"},
                                   {"use_bnb_nested_quant", "true"},
                                   {"kbit_upcast", "none"},
                                   {"use_cache", "false"}});
  reader.warn_of(
      "use_galore use_apollo use_badam use_adam_mini use_muon use_llama_pro use_unsloth_gc "
      "upcast_layernorm upcast_lmhead_output shift_attn "
      "neat_packing compute_accuracy adapter_name_or_path mixture_of_depths");
  document.drop(
      "template max_samples plot_loss val_size eval_dataset train_on_prompt mask_history "
      "rope_scaling quantization_type loraplus_* "
      "swanlab_* use_swanlab image_max_pixels video_max_pixels tokenized_path ray_*");
}

void read_donut(Reader& reader) {
  Document& document = reader.document;
  // A step takes a batch from each data set.
  const Key sizes = document.take("train_batch_sizes").value_or(Key{});
  std::int64_t batch = 0;
  for (const std::string& size : split(sizes.text, ",[]"))
    batch += std::min<std::int64_t>(parse_integer(size).value_or(-kGiB), kGiB);
  reader.set("per_device_train_batch_size", batch > 0 ? std::to_string(batch) : sizes.text, sizes);
  if (const auto length = document.take("max_length")) {
    reader.set("max_position_embeddings", length->text, *length);
    reader.set("max_length", length->text, *length);
  }
  reader.copy("donut");
  if (!reader.is_on("bf16")) reader.suggest("Donut", {{"fp16", "true"}});
  reader.suggest("Donut", {{"model", "naver-clova-ix/donut-base"},
                           {"framework", "lightning"},
                           {"dtype", "fp32"},
                           {"ddp", "true"},
                           {"optim", "adamw_torch"},
                           {"attn_implementation", "eager"}});
  reader.settings.diagnostics.push_back(
      note(Code::PortedModel,
           "Donut's repository builds its encoder with timm. This is for Transformers' port of the "
           "model."));
  document.drop(
      "resume_from_checkpoint_path result_path dataset_name_or_paths sort_json_key val_* "
      "align_long_axis seed lr warmup_steps "
      "num_training_samples_per_epoch max_epochs max_steps num_workers check_val_every_n_epoch "
      "verbose exp_* task_start_tokens");
}

void read_peft(Reader& reader) {
  Document& document = reader.document;
  if (const auto type = document.take("peft_type"); type && word_of(type) != "lora")
    refuse_value(*type, "LORA");
  if (const Key* targets = document.find("target_modules");
      targets != nullptr && targets->text.find_first_of("*|\\(") != std::string::npos) {
    if (!reader.settings.is_flag("lora_target_modules")) {
      throw Error(
          "{}: target_modules is a regular expression. Name the layers that it matches with "
          "--lora_target_modules.",
          printable(targets->origin.place));
    }
    document.take("target_modules");
  }
  if (const auto model = document.take("base_model_name_or_path"))
    reader.settings.suggest("model", model->text, "the adapter's base");
  if (const auto task = document.take("task_type")) reader.set("task", task->text, *task);
  reader.copy("peft");
  reader.suggest("PEFT", {{"lora_r", "8"}});
  reader.warn_of(
      "use_dora bias lora_bias rank_pattern.* layers_to_transform layer_replication "
      "exclude_modules target_parameters trainable_token_indices*");
  document.drop(
      "lora_alpha alpha_pattern.* auto_mapping* fan_in_fan_out inference_mode init_lora_weights "
      "layers_pattern loftq_config* megatron_* revision "
      "use_rslora peft_version *_config qalora_group_size use_qalora ensure_weight_tying");
}

}  // namespace dryfit
