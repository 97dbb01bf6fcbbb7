// What TRL's configs add to the Trainer's arguments.

#include "core/text.h"
#include "frameworks/reader.h"
#include "input/key_signs.h"
#include "job/job.h"

namespace dryfit {
namespace {

// The first row that has a key of the document names its method.
constexpr std::pair<Method, std::string_view> kSignsOfMethods[] = {
    {Method::Gkd, "lmbda seq_kd"},
    {Method::Distillation, "teacher_model*"},
    {Method::Rloo, "normalize_advantages reward_clip_range rloo_k"},
    {Method::Grpo, "num_generations reward_funcs use_vllm"},
    {Method::Cpo, "cpo_alpha simpo_gamma"},
    {Method::Kto, "desirable_weight undesirable_weight"},
    {Method::Reward, "center_rewards_coefficient"},
    {Method::Dpo, "f_divergence_type ld_alpha precompute_ref_*"},
};

// These weigh or clip a few numbers a token, choose among words, or say what is logged.
constexpr std::string_view kOfTheLossAlone =
    "loss_weights label_smoothing ld_alpha f_divergence_type f_alpha_divergence_coef discopop_tau "
    "desirable_weight undesirable_weight simpo_gamma alpha padding_value label_pad_token_id "
    "center_rewards_coefficient ref_model_mixup_alpha ref_model_sync_steps use_logits_to_keep "
    "epsilon* delta sapo_* vespo_* importance_sampling_level reward_weights reward_funcs "
    "multi_objective_aggregation scale_rewards mask_truncated_completions top_entropy_quantile "
    "entropy_* use_adaptive_entropy off_policy_mask_threshold use_bias_correction_kl "
    "normalize_advantages reward_clip_range num_generations_eval max_tool_calling_iterations "
    "temperature top_k min_p repetition_penalty system_prompt num_completions_to_print "
    "vllm_importance_sampling_* vllm_server_* vllm_group_port vllm_model_impl vllm_device "
    "vllm_structured_outputs_regex vllm_guided_decoding_regex";

constexpr std::string_view kOfMethodsAndNotModelled =
    "cast_lm_head_to_fp32 use_transformers_continuous_batching use_transformers_paged "
    "transformers_continuous_batching_config* "
    "cache_implementation generation_kwargs* generate_during_eval use_weighting reference_free "
    "rpo_alpha force_use_ref_model ref_adapter_name model_adapter_name ref_model_init_kwargs* "
    "teacher_model_init_kwargs* use_liger_loss is_encoder_decoder";

bool has_key_that_is_on(const Document& document, std::string_view patterns) {
  const Document found = Document(document).extract(patterns);
  return std::ranges::any_of(found.keys, [](const auto& key) { return !is_off(key.second); });
}

// Keys such as `stage: dpo` are another framework's, whose loop may be nothing like TRL's.
void refuse_named_methods(Reader& reader) {
  reader.refuse(
      "*_samples_per_prompt dpo_* kto_* grpo_* ppo_* num_ppo_* rlhf_* actor_rollout_ref.*",
      "preference or reinforcement training outside TRL's DPO, KTO, GRPO and their kin");
  Document named = Document(reader.document)
                       .extract("*stage *task *method *type *algorithm *algo *mode trainer");
  named.drop("loss_type vllm_*");
  for (const auto& [name, key] : named.keys) {
    if (const std::string_view kind = other_training(as_name(key.text)); !kind.empty())
      reader.refuse(name, kind);
  }
}

void infer_method(Reader& reader) {
  Settings& settings = reader.settings;
  if (settings.has("method")) return;
  for (const auto& [method, signs] : kSignsOfMethods) {
    if (!has_key_that_is_on(reader.document, signs)) continue;
    return settings.suggest("method", name_of(method), "the keys are those of its trainer");
  }
  for (const char* name : {"beta", "max_prompt_length", "max_completion_length"}) {
    const Document::Key* key = reader.document.find(name);
    if (key == nullptr || is_off(*key) || settings.is_ignored(name)) continue;
    settings.suggest("method", "dpo", "the commonest with such keys");
    return settings.doubt(
        "method",
        fmt::format("{} in {} is a key of several methods, and DPO is planned. Give --method.",
                    printable(key->origin.key), printable(key->origin.place)));
  }
}

}  // namespace

const KeyRows& trl_keys() {
  using enum KeyRow::Use;
  // clang-format off
  static const KeyRows kRows = {
    // ModelConfig
    {"model"}, {"model_revision", "model_revision model_init_kwargs.revision"},
    {"model_subfolder", "model_init_kwargs.subfolder"},
    {"trust_remote_code", "trust_remote_code model_init_kwargs.trust_remote_code"},
    {.setting = "dtype", .keys = "dtype torch_dtype model_init_kwargs.dtype model_init_kwargs.torch_dtype",
     .values = {{"bfloat16", "bf16"}, {"float16", "fp16"}}, .use = Write},
    {"dtype", "dtype torch_dtype model_init_kwargs.dtype model_init_kwargs.torch_dtype"},
    {"attn_implementation", "attn_implementation model_init_kwargs.attn_implementation"},
    {"lora_r"}, {"lora_rank_pattern"}, {"lora_dropout"}, {"use_dora"},
    {"lora_target_modules"}, {"lora_target_parameters"}, {"lora_modules_to_save"},
    {"load_in_4bit"}, {"load_in_8bit"}, {"use_bnb_nested_quant"}, {"bnb_4bit_quant_storage"},
    // SFTConfig
    {"max_length"}, {"pad_to_multiple_of"}, {"packing"}, {"packing_strategy"}, {"padding_free"},
    {"activation_offloading"},
    // The configs of the other methods
    {"loss_type"}, {"beta"}, {"cpo_alpha"}, {"disable_dropout"},
    {"ref_model"}, {"precompute_ref_log_probs"}, {"precompute_ref_batch_size"}, {"sync_ref_model"},
    {"teacher_model"}, {"reward_model"}, {"max_prompt_length"}, {"max_completion_length"},
    {"num_generations"}, {"generation_batch_size"}, {"steps_per_generation"}, {"num_iterations"},
    {"top_p"}, {"ds3_gather_for_generation"}, {"use_vllm"}, {"vllm_mode"},
    {"vllm_gpu_memory_utilization"}, {"vllm_enable_sleep_mode"}, {"vllm_max_model_length"}, {"vllm_tensor_parallel_size"},
  };
  // clang-format on
  return kRows;
}

void read_method(Reader& reader) {
  Document& document = reader.document;
  Settings& settings = reader.settings;
  refuse_named_methods(reader);
  infer_method(reader);
  const Method method = settings.get<Method>("method").value_or(Method::Sft);
  if (method == Method::Sft) {
    return reader.refuse(
        "beta max_prompt_length max_completion_length num_generations use_vllm reward_* "
        "precompute_ref_* teacher_model* ref_model*",
        "another method than SFT");
  }
  settings.suggest("framework", "trl", "its arguments are TRL's");
  // Its later releases refuse the key, and need far less memory.
  if (document.has("max_prompt_length") && !is_experimental(method))
    settings.suggest("trl_version", "0.24", "later releases have no max_prompt_length");
  if (const auto task = reader.take("lora_task_type");
      task && as_name(task->text) != (method == Method::Reward ? "seq_cls" : "causal_lm"))
    reader.doubt(*task, "is not the task of this method");
  if (generates(method) && document.nulls.contains("max_completion_length") &&
      !settings.has("max_completion_length")) {
    reader.doubt({"", document.nulls.at("max_completion_length")},
                 "is null. Give the longest completion with --max_completion_length");
  }
  if (const auto revision = reader.take("teacher_model_revision");
      revision && revision->text != "main")
    reader.doubt(*revision, "chooses another config than the one read");
  static constexpr SettingKey kOfGkd[] = {"max_new_tokens", "lmbda", "seq_kd"};
  for (const SettingKey setting : kOfGkd) {
    if (const auto key = method == Method::Gkd ? reader.take(setting.name()) : std::nullopt)
      reader.set(setting, key->text, *key);
  }
  reader.doubt_all(kOfMethodsAndNotModelled);
  document.drop(kOfTheLossAlone);
}

}  // namespace dryfit
