#include "fit/recipe_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "input/key_signs.h"

namespace dryfit {
namespace {

using Json = nlohmann::ordered_json;

enum Home : unsigned {
  kArguments = 1U << 0,  // of the Trainer
  kTrl = 1U << 1,
  kAxolotl = 1U << 2,
  kFactory = 1U << 3,
  kTorchtune = 1U << 4,
  kDonut = 1U << 5,
  kDeepSpeed = 1U << 6,
  kAccelerateZero = 1U << 7,
  kAccelerateFsdp = 1U << 8,
};
constexpr unsigned kOnTrainer = kArguments | kAxolotl | kFactory;

struct KeyRow {
  unsigned homes;
  SettingKey setting;
  // "key=JSON", apart by ";". A key alone takes the change's value, and "?" before it means only
  // where the file has it. A key with "+" before it is a list, and the value joins it.
  std::string_view keys;
  std::string_view to;  // the only value that it is for
};

// clang-format off
constexpr KeyRow kKeyRows[] = {
  {kArguments | kFactory, "per_device_train_batch_size", "per_device_train_batch_size"},
  {kAxolotl, "per_device_train_batch_size", "micro_batch_size"},
  {kTorchtune, "per_device_train_batch_size", "batch_size"},
  {kDeepSpeed, "per_device_train_batch_size", "?train_micro_batch_size_per_gpu"},
  {kAxolotl, "gradient_accumulation_steps", "gradient_accumulation_steps;?batch_size=null"},
  {kOnTrainer | kTorchtune, "gradient_accumulation_steps", "gradient_accumulation_steps"},
  {kDeepSpeed, "gradient_accumulation_steps", "?gradient_accumulation_steps"},
  {kAccelerateZero, "gradient_accumulation_steps", "?deepspeed_config.gradient_accumulation_steps;?gradient_accumulation_steps"},
  {kDeepSpeed, "global_batch_size", "?train_batch_size"},
  {kArguments | kFactory, "per_device_eval_batch_size", "per_device_eval_batch_size"},
  {kAxolotl, "per_device_eval_batch_size", "eval_batch_size"},
  {kTorchtune, "per_device_eval_batch_size", "batch_size_val"},
  {kArguments | kFactory, "eval_accumulation_steps", "eval_accumulation_steps"},
  {kTrl, "max_length", "max_length"},
  {kAxolotl, "max_length", "sequence_len"},
  {kFactory, "max_length", "cutoff_len"},
  {kTorchtune, "max_length", "tokenizer.max_seq_len"},
  {kDonut, "max_length", "max_length"},
  {kDonut, "image_size", "input_size"},
  {kAxolotl, "image_size", "image_size"},
  {kFactory, "freeze_vision_tower", "freeze_vision_tower"},
  {kDonut, "per_device_train_batch_size", "train_batch_sizes"},

  {kArguments | kAxolotl, "gradient_checkpointing", "gradient_checkpointing"},
  {kArguments, "use_reentrant", R"(gradient_checkpointing_kwargs={"use_reentrant": false})", "false"},
  {kFactory, "gradient_checkpointing", "disable_gradient_checkpointing=false;?gradient_checkpointing", "true"},
  {kFactory, "gradient_checkpointing", "disable_gradient_checkpointing=true;?gradient_checkpointing", "false"},
  {kTorchtune, "gradient_checkpointing", "enable_activation_checkpointing"},
  {kAccelerateFsdp, "gradient_checkpointing", "?fsdp_config.fsdp_activation_checkpointing", "false"},
  {kTrl, "attn_implementation", "attn_implementation"},
  {kAxolotl, "attn_implementation", "attn_implementation;?flash_attention=null;?sdp_attention=null;?eager_attention=null"},
  {kFactory, "attn_implementation", R"(flash_attn="fa2")", "flash_attention_2"},
  {kFactory, "attn_implementation", "flash_attn"},
  {kArguments, "use_liger_kernel", "use_liger_kernel"},
  {kFactory, "use_liger_kernel", "enable_liger_kernel"},
  {kAxolotl, "use_liger_kernel", R"(+plugins="axolotl.integrations.liger.LigerPlugin";liger_rope;liger_rms_norm;liger_glu_activation;liger_fused_linear_cross_entropy)"},
  {kTrl, "loss_type", "loss_type"},
  {kTorchtune, "loss_type", R"(loss._component_="torchtune.modules.loss.LinearCrossEntropyLoss")", "split_nll"},

  {kTrl, "precompute_ref_log_probs", "precompute_ref_log_probs"},
  {kTrl, "max_completion_length", "max_completion_length"},
  {kTrl, "num_generations", "num_generations"},
  {kTrl, "generation_batch_size", "generation_batch_size"},
  {kTrl, "steps_per_generation", "steps_per_generation"},
  {kTrl, "ds3_gather_for_generation", "ds3_gather_for_generation"},
  {kTrl, "vllm_enable_sleep_mode", "vllm_enable_sleep_mode"},
  {kTrl, "vllm_gpu_memory_utilization", "vllm_gpu_memory_utilization"},
  {kTrl, "vllm_max_model_length", "vllm_max_model_length"},

  {kArguments | kFactory, "optim", "optim"},
  {kAxolotl, "optim", "optimizer"},
  {kTorchtune, "optim", "optimizer.fused=true", "adamw_torch_fused"},
  {kTorchtune, "optimizer_in_bwd", "optimizer_in_bwd"},
  {kOnTrainer, "bf16", "bf16"},
  {kOnTrainer, "fp16", "fp16"},
  {kDeepSpeed, "bf16", "?bf16.enabled"},
  {kDeepSpeed, "fp16", "?fp16.enabled"},
  {kTrl | kTorchtune, "dtype", "dtype"},
  {kFactory, "dtype", "pure_bf16=true", "bf16"},
  {kTrl, "lora_r", "use_peft=true;lora_r;lora_dropout=0.0"},
  {kAxolotl, "lora_r", R"(adapter="lora";lora_r;lora_alpha=32;lora_dropout=0.0)"},
  {kFactory, "lora_r", R"(finetuning_type="lora";lora_rank)"},
  {kTrl, "lora_target_modules", "lora_target_modules"},
  {kAxolotl, "lora_target_modules", "lora_target_linear=true", "all-linear"},
  {kFactory, "lora_target_modules", R"(lora_target="all")", "all-linear"},
  {kTrl, "load_in_4bit", "load_in_4bit"},
  {kAxolotl, "load_in_4bit", R"(adapter="qlora";load_in_4bit)"},
  {kFactory, "load_in_4bit", "quantization_bit=4"},
  {kTorchtune, "load_in_4bit", "model.quantize_base=true"},
  {kTrl, "bnb_4bit_quant_storage", "bnb_4bit_quant_storage"},
  {kTrl | kAxolotl, "load_in_8bit", "load_in_8bit"},
  {kFactory, "load_in_8bit", "quantization_bit=4", "false"},

  {kOnTrainer, "deepspeed", "deepspeed"},
  {kDeepSpeed, "zero_stage", "zero_optimization.stage"},
  {kDeepSpeed, "offload_optimizer", "zero_optimization.offload_optimizer.device;?zero_optimization.cpu_offload=null"},
  {kDeepSpeed, "offload_param", "zero_optimization.offload_param.device;?zero_optimization.cpu_offload_param=null"},
  {kDeepSpeed, "overlap_comm", "zero_optimization.overlap_comm"},
  {kDeepSpeed, "reduce_bucket_size", "zero_optimization.reduce_bucket_size"},
  {kDeepSpeed, "stage3_max_reuse_distance", "zero_optimization.stage3_max_reuse_distance;?zero_optimization.max_reuse_distance"},
  {kDeepSpeed, "stage3_prefetch_bucket_size", "zero_optimization.stage3_prefetch_bucket_size;?zero_optimization.prefetch_bucket_size"},
  {kDeepSpeed, "sub_group_size", "zero_optimization.sub_group_size"},
  {kAccelerateZero, "zero_stage", "deepspeed_config.zero_stage;?zero_stage"},
  {kAccelerateZero, "offload_optimizer", "deepspeed_config.offload_optimizer_device;?offload_optimizer_device"},
  {kAccelerateZero, "offload_param", "deepspeed_config.offload_param_device;?offload_param_device"},
  {kArguments | kFactory, "fsdp", "fsdp"},
  {kAccelerateFsdp, "fsdp_auto_wrap_policy", R"(fsdp_config.fsdp_auto_wrap_policy="TRANSFORMER_BASED_WRAP")"},
  {kAccelerateFsdp | kAxolotl, "fsdp_offload_params", "fsdp_config.fsdp_offload_params;?fsdp_config.offload_params"},
  {kTorchtune, "fsdp_offload_params", "fsdp_cpu_offload;?fsdp.cpu_offload"},
  {kArguments, "no_sync", R"(accelerator_config={"gradient_accumulation_kwargs": {"sync_each_batch": true}})", "false"},
  {kAccelerateFsdp, "cp_size", "parallelism_config.parallelism_config_cp_size"},
  {kAccelerateZero, "sp_size", "parallelism_config.parallelism_config_sp_size"},
  {kAccelerateZero, "sp_attn_implementation", "parallelism_config.parallelism_config_sp_attn_implementation"},
  {kAccelerateFsdp | kAccelerateZero, "dp_shard_size", "parallelism_config.parallelism_config_dp_shard_size"},
  {kTrl, "pad_to_multiple_of", "pad_to_multiple_of"},
};
// clang-format on

unsigned home_of(Dialect dialect, const Job& job) {
  switch (dialect) {
    case Dialect::Trainer:
      return (job.uses_trainer() ? kArguments : 0U) | (job.framework == Framework::Trl ? kTrl : 0U);
    case Dialect::DeepSpeed:
      return kDeepSpeed;
    case Dialect::Accelerate:
      return job.parallel.as<Zero>() != nullptr   ? kAccelerateZero
             : job.parallel.as<Fsdp>() != nullptr ? kAccelerateFsdp
                                                  : 0U;
    case Dialect::Axolotl:
      return kAxolotl;
    case Dialect::LlamaFactory:
      return kFactory;
    case Dialect::Torchtune:
      return kTorchtune;
    case Dialect::Donut:
      return kDonut;
    case Dialect::Peft:
      break;
  }
  return 0;
}

Json value_of(const Change& change, Dialect dialect) {
  if (change.setting == "deepspeed" && change.to.starts_with('{')) return Json::parse(change.to);
  if (change.setting == "dtype" && dialect == Dialect::Trainer)
    return change.to == "bf16" ? "bfloat16" : "float16";
  if (dialect != Dialect::Donut || change.setting == "max_length")
    return typed_value(change.setting, change.to);
  Json numbers = Json::array();
  for (const std::string& number : split(change.to, "x"))
    numbers.push_back(parse_integer(number).value_or(0));
  return numbers;
}

Assignment parse_assignment(std::string_view text, const Json& value, const Document& document) {
  const char mark = text.front();
  if (mark == '?' || mark == '+') text.remove_prefix(1);
  const std::size_t equals = text.find('=');
  Assignment assignment = {
      std::string(text.substr(0, equals)),
      equals == std::string_view::npos ? value : Json::parse(text.substr(equals + 1)), mark == '?'};
  if (mark != '+') return assignment;
  const Document::Key* old = document.find(assignment.key);
  Names list = old != nullptr ? split(old->text, ",") : Names{};
  if (const auto item = assignment.value.get<std::string>(); std::ranges::count(list, item) == 0)
    list.push_back(item);
  assignment.value = list;
  return assignment;
}

// Those that this script has for the setting.
std::vector<Assignment> under_its_own_names(const Change& change, const Json& value,
                                            const Document& document) {
  std::vector<Assignment> assignments;
  for (const char* dialect : {"trainer", "script"}) {
    for (const std::string& key : keys_of(change.setting.setting(), dialect)) {
      const bool is_of_a_step = key == "batch_size" && document.has("micro_batch_size");
      if (!is_of_a_step && (document.has(key) || document.nulls.contains(key)))
        assignments.push_back({key, value});
    }
    if (!assignments.empty()) break;
  }
  if (change.setting != "lora_r" || assignments.empty()) return assignments;
  for (const auto& [name, key] : document.keys) {
    if (is_lora_switch(name)) assignments.push_back({name, true});
  }
  return assignments;
}

// FSDP1 names a strategy under either key, and FSDP2 has a boolean.
std::vector<Assignment> full_shard_for_accelerate(const Fsdp& fsdp) {
  return {{"fsdp_config.fsdp_reshard_after_forward",
           fsdp.version == 2 ? Json(true) : Json("FULL_SHARD")},
          {"fsdp_config.fsdp_sharding_strategy", "FULL_SHARD", true}};
}

}  // namespace

Json typed_value(SettingKey setting, const std::string& text) {
  using enum Setting::Type;
  const Setting::Type type = setting.setting().type;
  if (text.empty()) return nullptr;
  if (const auto on = parse_boolean(text); on && type == Boolean) return *on;
  if (const auto number = parse_integer(text);
      number && (type == Integer || type == Tokens || type == Count))
    return *number;
  if (const auto number = parse_number(text); number && type == Number) return *number;
  return text;
}

bool is_of_zero(const Change& change) {
  return std::ranges::any_of(kKeyRows, [&](const KeyRow& row) {
    return row.homes == kDeepSpeed && row.setting == change.setting && !row.keys.starts_with('?');
  });
}

std::vector<Assignment> assignments_for(const Change& change, Dialect dialect,
                                        const Document& document, const Job& job) {
  const Json value = value_of(change, dialect);
  const unsigned home = home_of(dialect, job);
  std::vector<Assignment> assignments;
  if (dialect == Dialect::Trainer) {
    assignments = under_its_own_names(change, value, document);
    // TRL's row turns use_peft on as well.
    const bool lacks_switch =
        (home & kTrl) != 0 && change.setting == "lora_r" && change.from.empty();
    if (!assignments.empty() && !(lacks_switch && assignments.size() == 1)) return assignments;
    assignments.clear();
  }
  if (home == kAccelerateFsdp && change.setting == "fsdp" && !change.to.ends_with("offload"))
    return full_shard_for_accelerate(*job.parallel.as<Fsdp>());
  // Its row would replace what else is there.
  if (change.setting == "no_sync" && document.has_any("accelerator_config*")) return {};
  // With several data sets, a step takes a batch of each.
  if (dialect == Dialect::Donut && change.setting == "per_device_train_batch_size" &&
      document.find("train_batch_sizes")->text.find(',') != std::string::npos)
    return {};
  const auto* row = std::ranges::find_if(kKeyRows, [&](const KeyRow& candidate) {
    return (candidate.homes & home) != 0 && candidate.setting == change.setting &&
           (candidate.to.empty() || candidate.to == change.to);
  });
  if (row == std::end(kKeyRows)) return {};
  for (const std::string& text : split(row->keys, ";"))
    assignments.push_back(parse_assignment(text, value, document));
  return assignments;
}

}  // namespace dryfit
