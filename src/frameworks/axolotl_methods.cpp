// Axolotl's `rl` and `reward_model`, which are TRL's trainers: core/builders/rl.py.

#include "core/text.h"
#include "frameworks/axolotl.h"
#include "job/job.h"

namespace dryfit {
namespace {

// These weigh or clip a few numbers a token, choose among words, or say what is logged.
constexpr std::string_view kOfAxolotlsLosses =
    "dpo_beta dpo_label_smoothing dpo_loss_weights dpo_use_logits_to_keep dpo_norm_loss "
    "dpo_generate_during_eval rpo_alpha orpo_alpha simpo_gamma kto_* center_rewards_coefficient "
    "trl.reward_* trl.scale_rewards trl.temperature trl.top_k trl.min_p trl.repetition_penalty "
    "trl.epsilon* trl.importance_sampling_level trl.mask_truncated_completions trl.entropy_* "
    "trl.use_adaptive_entropy trl.multi_objective_aggregation trl.off_policy_mask_threshold "
    "trl.use_bias_correction_kl trl.ref_model_* trl.log_* trl.num_completions_to_print "
    "trl.chat_template_kwargs* trl.vllm_server_* trl.vllm_guided_decoding_regex "
    "trl.vllm_importance_sampling_* "
    // Only for the trainer that generates ahead, which is unsure.
    "trl.prefetch_depth trl.vllm_sync_interval trl.streaming_* trl.replay_* trl.reroll_* "
    "trl.skip_zero_advantage_batches trl.vllm_lora_sync";

void read_axolotl_generation(Reader& reader) {
  Settings& settings = reader.settings;
  const Document::Key* mode = reader.document.find("trl.vllm_mode");
  if (mode != nullptr && mode->text == "colocate") {
    reader.copy({{"vllm_gpu_memory_utilization", "vllm.gpu_memory_utilization"},
                 {"vllm_tensor_parallel_size", "vllm.tensor_parallel_size"},
                 {"vllm_enable_sleep_mode", "trl.vllm_enable_sleep_mode"}});
    reader.suggest("Axolotl", {{"vllm_gpu_memory_utilization", "0.9"}});
  }
  reader.document.drop("trl.vllm_enable_sleep_mode");
  // clang-format off
  reader.copy({{"max_completion_length", "trl.max_completion_length"}, {"num_generations", "trl.num_generations"},
               {"generation_batch_size", "trl.generation_batch_size"}, {"num_iterations", "trl.num_iterations"},
               {"top_p", "trl.top_p"}, {"loss_type", "trl.loss_type"}, {"sync_ref_model", "trl.sync_ref_model"},
               {"use_vllm", "trl.use_vllm"}, {"vllm_mode", "trl.vllm_mode"}, {"use_liger_kernel", "trl.use_liger_loss"}});
  // clang-format on
  const auto length = reader.take("sequence_len");
  if (!settings.is_flag("max_length"))
    settings.suggest("max_prompt_length", length ? length->text : "512", "Axolotl's sequence_len");
}

// setup_reference_model loads one for all but ORPO, whether or not the trainer has a use for it.
void doubt_idle_reference(Reader& reader, const Document::Key& key, Method method) {
  const bool is_idle = method == Method::Simpo ||
                       (method == Method::Grpo && reader.settings.get<double>("beta") <= 0.0) ||
                       reader.is_on("precompute_ref_log_probs");
  if (is_idle && !reader.document.has("adapter") && !reader.settings.has("lora_r"))
    reader.doubt(key, "makes Axolotl load a second model that lies idle, which is not modelled");
}

void read_axolotl_rl(Reader& reader, const Document::Key& key) {
  const std::string name = as_name(key.text);
  if (!is_among(name, "dpo ipo kto orpo simpo grpo gdpo"))
    refuse_value(key, "dpo, ipo, kto, orpo, simpo, grpo and gdpo");
  reader.set("method", name == "ipo" ? "dpo" : name == "gdpo" ? "grpo" : name, key);
  const Method method = reader.settings.get<Method>("method").value_or(Method::Sft);
  reader.copy({{"beta", reader.document.has("trl.beta") ? "trl.beta" : "rl_beta"}});
  reader.suggest("Axolotl", {{"log_prob_kernel", "true"}});
  if (method == Method::Dpo) {
    reader.copy({{"loss_type", "dpo_loss_type"},
                 {"use_liger_kernel", "dpo_use_liger_kernel"},
                 {"padding_free", "dpo_padding_free"},
                 {"precompute_ref_log_probs"}});
    reader.doubt_all("dpo_use_weighting");
  }
  if (method == Method::Simpo) {
    reader.copy({{"cpo_alpha"}});
    reader.suggest("TRL", {{"cpo_alpha", "1"}});
  }
  if (method == Method::Grpo) read_axolotl_generation(reader);
  doubt_idle_reference(reader, key, method);
  reader.document.drop(kOfAxolotlsLosses);
  if (method == Method::Grpo) reader.doubt_all("trl.*");
}

}  // namespace

bool is_axolotl_sft(const Reader& reader) {
  return reader.settings.get<Method>("method").value_or(Method::Sft) == Method::Sft;
}

void read_axolotl_method(Reader& reader) {
  if (const auto key = reader.take("rl")) read_axolotl_rl(reader, *key);
  if (const auto key = reader.take_if_on("reward_model")) reader.set("method", "reward", *key);
  reader.document.drop(kOfAxolotlsLosses);
  // Those of another method than this one.
  reader.document.drop("trl.* dpo_* rl_beta cpo_alpha precompute_ref_log_probs");
  reader.settings.suggest("framework", is_axolotl_sft(reader) ? "transformers" : "trl",
                          "whose trainer Axolotl builds on");
}

}  // namespace dryfit
