// The arguments of Transformers' Trainer, with those that TRL, optimum-habana and the example
// scripts add.

#include "core/error.h"
#include "core/text.h"
#include "input/reader.h"

namespace dryfit {
namespace {

constexpr std::string_view kWithoutEffect =
    "output_dir overwrite_* num_train_epochs max_steps learning_rate lr lr_* warmup_* weight_decay "
    "adam_* seed *_seed "
    "do_train do_predict logging_* log_* disable_tqdm report_to* run_name project trackio_* "
    "wandb_* save_* hub_* push_to_hub* "
    "load_best_model_at_end metric_for_best_model greater_is_better ignore_data_skip restore_* "
    "resume_* full_determinism tf32 "
    "dataloader_* remove_unused_columns label_names train_sampling_strategy group_by_length "
    "length_column_name sortish_sampler "
    "ddp_* local_rank debug skip_memory_metrics average_tokens_across_devices neftune_noise_alpha "
    "include_num_input_tokens_seen "
    "include_tokens_per_second enable_jit_checkpoint eval_steps eval_delay eval_on_start "
    "eval_packing eval_use_gather_object "
    "torch_empty_cache_steps torch_compile_* generation_* num_beams optim_args "
    "liger_kernel_config* "
    "dataset* data_path data_dir *_file *_column *_column_name max_train_samples "
    "max_predict_samples streaming "
    "preprocessing_num_workers validation_split_percentage keep_linebreaks cache_dir token "
    "use_auth_token trust_remote_code "
    "model_revision config_name tokenizer_name* use_fast_tokenizer low_cpu_mem_usage "
    "ignore_mismatched_sizes task_name "
    "doc_stride n_best_size max_answer_length version_2_with_negative pad_to_max_length "
    "line_by_line mlm_probability "
    "source_lang target_lang source_prefix language chat_template* eos_token pad_token "
    "truncation_mode shuffle_dataset "
    "packing_strategy completion_only_loss assistant_only_loss router_aux_loss_coef "
    "lora_alpha lora_task_type use_rslora bnb_4bit_quant_type bnb_4bit_quant_storage* "
    "bnb_4bit_compute_dtype "
    "use_habana use_lazy_mode gaudi_config_name sdp_on_bf16 throughput_warmup_steps "
    "adjust_throughput pipelining_fwd_bwd env.*";

constexpr std::string_view kNotModelled =
    "torch_compile predict_with_generate label_smoothing_factor auto_find_batch_size "
    "bf16_full_eval fp16_full_eval "
    "include_for_metrics include_inputs_for_metrics use_dora lora_target_parameters "
    "activation_offloading padding_free "
    "pad_to_multiple_of use_unsloth parallelism_config* accelerator_config* use_hpu_graphs* "
    "attn_softmax_bf16 fp8";

void read_evaluation_strategy(Reader& reader) {
  for (const char* name : {"eval_strategy", "evaluation_strategy"}) {
    const auto key = reader.document.take(name);
    if (!key || parse_boolean(key->text) == false) continue;
    reader.document.take("do_eval");
    reader.set("do_eval", "true", *key);
  }
}

// TRL's scripts use their LoRA settings only under use_peft.
void read_trl(Reader& reader) {
  Document& document = reader.document;
  const bool is_trl = document.has_any(
      "use_peft packing dataset_text_field dataset_mixture.* dataset_num_proc loss_type");
  if (is_trl) reader.settings.suggest("framework", "trl", "its arguments are TRL's");
  const std::optional<bool> use_peft = document.take_flag("use_peft");
  if (use_peft == true) {
    reader.settings.suggest("lora_r", "16", "TRL's default");
    reader.settings.suggest("lora_dropout", "0.05", "TRL's default");
  } else if (use_peft == false) {
    document.drop("lora_*");
  }
}

std::string strategy_word(const Document::Key& key) {
  static const Names kNumbered = {"full_shard", "shard_grad_op", "no_shard", "hybrid_shard",
                                  "hybrid_shard_zero2"};
  const std::int64_t number = parse_integer(key.text).value_or(0);
  if (number >= 1 && number <= std::ssize(kNumbered)) return kNumbered[number - 1];
  const std::optional<bool> reshards = parse_boolean(key.text);
  return reshards ? kNumbered[*reshards ? 0 : 1] : key.text;
}

}  // namespace

bool read_fsdp(Reader& reader) {
  Document nested = reader.document.extract("fsdp_config.*", "fsdp_config.");
  std::optional<Document::Key> file = reader.document.take("fsdp_config");
  std::optional<Document::Key> words = reader.document.take("fsdp");
  const bool configured = !nested.keys.empty();
  nested.override_with(reader.document.extract("fsdp_*"));
  Reader fsdp = {nested.extract("*", "fsdp_"), reader.settings};
  if (words && parse_boolean(words->text) == false) return false;
  if (!words && !configured &&
      !fsdp.document.has_any("sharding_strategy reshard_after_forward version"))
    return false;

  if (file) reader.set("fsdp_config", file->text, *file);
  for (const char* name : {"reshard_after_forward", "sharding_strategy"}) {
    if (auto key = fsdp.document.take(name))
      words = {(words ? words->text + ',' : "") + strategy_word(*key), key->origin};
  }
  if (words) {
    reader.set("fsdp", words->text, *words);
  } else {
    reader.settings.suggest("fsdp", "full_shard", "FSDP's default");
  }
  if (const auto key = fsdp.document.take("activation_checkpointing");
      key && parse_boolean(key->text) == true) {
    reader.document.take("gradient_checkpointing");
    reader.set("gradient_checkpointing", "true", *key);
    reader.settings.suggest("use_reentrant", "false", "as FSDP's own checkpointing is");
  }
  fsdp.copy("fsdp");
  fsdp.warn_of("xla* ignored_modules min_num_params");
  fsdp.document.drop(
      "state_dict_type sync_module_states use_orig_params limit_all_gathers "
      "transformer_layer_cls_to_wrap");
  fsdp.finish();
  return true;
}

void read_trainer(Reader& reader) {
  Document& document = reader.document;
  reader.refuse("beta max_prompt_length max_completion_length num_generations",
                "preference or reinforcement training");
  reader.refuse("use_cpu no_cuda", "training with no accelerator");
  read_trl(reader);
  read_evaluation_strategy(reader);
  read_fsdp(reader);
  if (Document inlined = document.extract("deepspeed.*", "deepspeed."); !inlined.keys.empty()) {
    read_document(Dialect::DeepSpeed, std::move(inlined), reader.settings);
  }
  if (const auto key = document.take("use_flash_attention");
      key && parse_boolean(key->text) == true) {
    reader.set("attn_implementation", "flash_attention_2", *key);
  }
  reader.copy("trainer");
  reader.warn_of(kNotModelled);
  document.drop(kWithoutEffect);
}

}  // namespace dryfit
