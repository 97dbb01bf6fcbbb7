// ms-swift's arguments, beside those of the Trainer. A variable is a key under "env".

#include "frameworks/ms_swift.h"

namespace dryfit {

const KeyTable& swift_keys() {
  using enum KeyRow::Use;
  // clang-format off
  static const KeyTable kTable = {.rows = {
    {"model", "model"}, {"model_revision"}, {"num_labels"}, {"max_length", "max_length"}, {"max_position_embeddings", "max_model_len"},
    {"packing"}, {"padding_free"}, {"use_logits_to_keep"},
    {.setting = "dtype", .keys = "torch_dtype", .values = {{"bfloat16", "bf16"}, {"float16", "fp16"}}, .use = Write},
    {.setting = "dtype", .keys = "torch_dtype", .use = Read},
    {.setting = "attn_implementation", .keys = "attn_impl", .values = {{"flash_attn", "flash_attention_2"}}, .use = Write},
    {"attn_implementation", "attn_impl"},
    {"lora_r", "lora_rank"}, {"lora_dropout"}, {"use_dora"}, {"lora_target_modules", "target_modules"},
    {"lora_target_parameters", "target_parameters"}, {"lora_modules_to_save", "modules_to_save"},
    {"lora_dtype", "lora_dtype", {{"float32", "fp32"}, {"float16", "fp32"}, {"bfloat16", "model"}}},
    {.setting = "load_in_4bit", .keys = "quant_bits", .values = {{"4", "true"}}, .beside = {{"quant_method", "bnb"}}, .use = Write},
    {.setting = "load_in_8bit", .keys = "quant_bits", .values = {{"4", "false"}}, .use = Write},
    {"use_bnb_nested_quant", "bnb_4bit_use_double_quant"}, {"bnb_4bit_quant_storage"},
    {"freeze_vision_tower", "freeze_vit"}, {"freeze_multi_modal_projector", "freeze_aligner"}, {"freeze_language_model", "freeze_llm"},
    {.setting = "image_max_pixels", .keys = "max_pixels", .use = Read},
    {.setting = "max_pixels", .keys = "env.max_pixels", .use = Read},
    {.setting = "min_pixels", .keys = "env.min_pixels", .use = Read},
    {.setting = "image_max_token_num", .keys = "env.image_max_token_num", .use = Read},
    {.setting = "alloc_conf", .keys = "env.pytorch_cuda_alloc_conf env.pytorch_alloc_conf", .use = Read},
    {"autotp_size", "deepspeed_autotp_size"},
    // swift rlhf
    {"beta"}, {"cpo_alpha"}, {"sft_alpha"}, {"lmbda"}, {"sync_ref_model"},
    {"ref_model", "ref_model"}, {"teacher_model", "teacher_model"}, {"reward_model", "reward_model"},
    {"max_completion_length", "max_completion_length max_new_tokens response_length"},
    {"num_generations"}, {"generation_batch_size"}, {"steps_per_generation"}, {"num_iterations"},
    {"top_p"}, {"ds3_gather_for_generation"}, {"log_entropy"},
    {"use_vllm"}, {"vllm_mode"}, {"vllm_gpu_memory_utilization"}, {"vllm_tensor_parallel_size"},
    {"vllm_max_model_length", "vllm_max_model_len"}, {"move_model_batches"}, {"offload_model"},
    {"vllm_enable_sleep_mode", "sleep_level", {{"1", "true"}, {"2", "true"}, {"0", "false"}}},
  },
      // clang-format on
      .refused = {{"use_ray", "Ray's workers"}, {"seq_kd", "sequence-level distillation"}},
      .unsure =
          // The model and its adapters.
      "adapters ref_adapters reward_adapters teacher_adapters new_special_tokens device_map "
      "max_memory lora_bias use_swift_lora load_args load_data_args freeze_parameters* "
      "trainable_parameters* lisa_activated_layers use_galore zero_hpz_partition_size "
      "eval_use_evalscope mrl_dims model_kwargs "
      // How other models than Qwen's cut an image up.
      "env.max_num env.input_size env.max_slice_nums env.image_min_token_num "
      // Rollouts that grow over several turns, and further models and losses.
      "multi_turn_scheduler vllm_server_pass_dataset use_gym_env gym_env chord_sft_dataset "
      "reward_model_plugin "
      "teacher_deepspeed teacher_model_server offload_teacher_model gkd_logits_topk "
      "advantage_reweight sdar_loss_coef vllm_quantization vllm_speculative_config* "
      "vllm_engine_kwargs*",
      .harmless =
          // Which texts there are, and how they are spelled.
      "dataset val_dataset cached_dataset cached_val_dataset custom_dataset_info columns* "
      "model_name model_author load_from_cache_file val_dataset_shuffle interleave_prob "
      "stopping_strategy shuffle_buffer_size download_mode strict disable_auto_column_mapping "
      "lazy_tokenize packing_num_proc packing_strategy train_dataloader_shuffle template "
      "template_backend agent_template system response_prefix norm_bbox use_chat_template "
      "truncation_strategy *_thinking add_non_thinking_prefix disable_ignore_empty_think "
      "problem_type decision_* "
      // Loading, logging and saving. A plugin only adds names that other arguments may give.
      "use_hf local_repo_path init_strategy check_model ignore_args_error "
      "enable_npu_model_patch external_plugins custom_register_path add_version "
      "create_checkpoint_symlink safe_serialization max_shard_size use_flash_ckpt swanlab_* "
      "acc_strategy eval_metric early_stop_interval max_epochs ray_exp_name device_groups* "
      "rope_scaling* vit_lr aligner_lr lorap_lr_ratio "
      // Sampling.
      "temperature top_k min_p repetition_penalty stream stop_words logprobs top_logprobs "
      "structured_outputs_regex "
      // These do nothing unless their method is on.
      "hqq_axis lora_ga_* fourier_* boft_* vera_* adapter_act adapter_length adalora_* "
      "llamapro_* reft_* galore_* lisa_step_interval eval_dataset eval_dataset_args* "
      "eval_limit eval_generation_config* extra_eval_args* chord_* rlsd_* sdar_gate_beta "
      "max_turns completion_length_limit_scope teacher_tag_key teacher_kl_coef num_ppo_epochs "
      "whiten_rewards kl_coef cliprange* vf_coef gamma lam num_mini_batches "
      "local_rollout_forward_batch_size num_sample_generations missing_eos_penalty "
      "ref_model_type reward_model_type teacher_model_type reward_template "
      // These weigh or clip a few numbers a token.
      "label_smoothing rpo_alpha ld_alpha discopop_tau loss_weights simpo_gamma "
      "desirable_weight undesirable_weight center_rewards_coefficient reward_funcs "
      "reward_weights epsilon* delta cosine_* repetition_n_grams repetition_max_penalty "
      "soft_max_length soft_cache_length ref_model_sync_steps ref_model_mixup_alpha "
      "dynamic_sample max_resample_times overlong_filter scale_rewards "
      "importance_sampling_level tau_pos tau_neg advantage_estimator kl_in_reward real_tau "
      "fipo_* num_generations_eval rollout_importance_sampling_* "
      "off_policy_sequence_mask_delta "
      // vLLM keeps within its share, or is on other cards.
      "vllm_* async_generate enable_flattened_weight_sync"};
  return kTable;
}

}  // namespace dryfit
