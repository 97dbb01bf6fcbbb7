// The configs of DeepSpeed and Accelerate.

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"
#include "input/reader.h"

namespace dryfit {
namespace {

void plan_nvme_as_host(Reader& reader) {
  for (auto& [name, key] : reader.document.keys) {
    if (!name.ends_with("device") || to_lower(key.text) != "nvme") continue;
    key.text = "cpu";
    reader.settings.diagnostics.push_back(
        note(Code::UpperBound,
             fmt::format("{} is nvme. It is planned as cpu, which overstates the host's memory.",
                         printable(key.origin.key))));
  }
}

// Empty for the options of `accelerate launch` alone.
std::string take_distributed_type(Document& document) {
  const Document::Key* in_file = document.find("compute_environment");
  const std::optional<Document::Key> key = document.take("distributed_type");
  if (!key && in_file == nullptr) return "";
  std::string type = key ? to_lower(trim(key->text)) : "";
  const Names known = {"no", "false", "multi_gpu", "multi_hpu", "xla", "tpu", "fsdp", "deepspeed"};
  if (std::ranges::count(known, type) > 0) return type;
  throw Error(
      "{}: distributed_type cannot be '{}'. dryfit models NO, MULTI_GPU, MULTI_HPU, XLA, FSDP and "
      "DEEPSPEED.",
      printable((key ? *key : *in_file).origin.place), printable(key ? key->text : ""));
}

// The Trainer refuses a config that disagrees with its arguments.
void check_against_launch_line(const Settings& config, const Settings& settings) {
  for (const auto& [name, entry] : config.entries()) {
    const SettingKey key = find_setting(name);
    const Settings::Entry* other = settings.find(key);
    if (other == nullptr || other->origin.kind != Origin::Kind::Launch ||
        other->value == entry.value)
      continue;
    if (entry.origin.kind != Origin::Kind::Recipe) continue;
    throw Error("{} is {}, but {} is {}. Make them agree, or write \"auto\" in DeepSpeed's config.",
                settings.spelling(key), printable(other->text), config.spelling(key),
                printable(entry.text));
  }
}

// Accelerate's ParallelismConfig. Its files and options put the section's name before each key.
void read_mesh(Reader& reader) {
  Document nested = reader.document.extract("parallelism_config.*", "parallelism_config.");
  nested.override_with(reader.document.extract("parallelism_config_*"));
  if (nested.keys.empty()) return;
  Reader mesh = {nested.extract("*", "parallelism_config_"), reader.settings};
  mesh.refuse_splitting("pp_size ep_size");
  mesh.copy("parallelism");
  mesh.suggest("Accelerate", {{"dp_shard_size", "1"}});
  mesh.document.drop("cp_backend sp_backend *sp_seq_length *sp_seq_length_is_variable");
  for (const auto& [name, key] : mesh.document.extract("*sp_disable_in_eval").keys) {
    if (is_off(key)) mesh.doubt(key, "is off, and evaluation is planned on whole sequences");
  }
  mesh.doubt_all("*");
}

}  // namespace

void read_deepspeed(Reader& reader) {
  Document& document = reader.document;
  plan_nvme_as_host(reader);
  Settings own;
  Reader{document, own}.copy("deepspeed");
  check_against_launch_line(own, reader.settings);
  reader.copy("deepspeed");
  reader.settings.suggest("zero_stage", "0", "DeepSpeed's config names none");
  if (const auto type = document.take("optimizer.type")) {
    if (to_lower(type->text).find("adam") == std::string::npos) {
      throw Error("{}: optimizer.type is {}, and only its Adams are modelled. Use `dryfit run`.",
                  printable(type->origin.place), printable(type->text));
    }
    if (!is_among(to_lower(type->text), "adam adamw"))
      reader.doubt(*type, "is planned as Adam", Code::StandIn);
    const bool of_torch = reader.take_flag("optimizer.params.torch_adam") == true;
    of_torch ? reader.set("optim", "adamw_torch", *type)
             : reader.set("deepspeed_optimizer", "true", *type);
  }
  reader.doubt_all(
      "zero_optimization.zero_hpz_partition_size zero_optimization.zero_quantized* "
      "zero_optimization.mics_* *.ratio "
      "torch_autocast.enabled amp.enabled *_master_weights_and_grads "
      "*.bf16_optimizer_states "
      "*.super_offload *.zenflow* compile.* hybrid_engine.* compression_training.* "
      "sparse_attention.* "
      "tensor_parallel.* pipeline.* sequence_parallel_size");
  document.drop(
      "fp16.* bf16.* bfloat16.* optimizer.* scheduler.* steps_per_print wall_clock_breakdown "
      "dump_state prescale_gradients "
      "zero_allow_untested_optimizer zero_force_ds_cpu_optimizer activation_checkpointing.* "
      "flops_profiler.* tensorboard.* wandb.* "
      "csv_monitor.* comms_logger.* comms_config.* monitor_config.* checkpoint.* aio.* "
      "torch_autocast.* amp.* "
      "zero_optimization.offload_* zero_optimization.allgather_* "
      "zero_optimization.round_robin_gradients zero_optimization.ignore_unused_parameters "
      "zero_optimization.memory_efficient_linear *_on_model_save");
}

void read_accelerate(Reader& reader) {
  Document& document = reader.document;
  Settings& settings = reader.settings;
  document.keys.merge(document.extract("deepspeed_config.*", "deepspeed_config.").keys);
  const std::string type = take_distributed_type(document);
  const bool deepspeed = reader.take_flag("use_deepspeed") == true || type == "deepspeed";
  const bool fsdp = reader.take_flag("use_fsdp") == true || type == "fsdp";
  reader.refuse("use_cpu cpu", "training with no accelerator");
  reader.refuse("use_megatron_lm megatron_lm_*", "Megatron");
  // The launcher passes its own options on only with this switch, or beside a file's section.
  if (reader.take_flag("use_parallelism_config") != true &&
      !document.has_any("parallelism_config.*")) {
    for (const auto& [name, key] : document.extract("parallelism_config_*").keys)
      reader.note_unused(key, "it needs --use_parallelism_config");
  }
  read_mesh(reader);
  if (const auto key = reader.take("seq_parallel_communication_data_type"))
    reader.note_unused(*key,
                       "Accelerate does not pass it on. It belongs in DeepSpeed's own config");

  // The Trainer's own --bf16 or --fp16 comes first.
  if (const auto precision = document.find("mixed_precision");
      precision != nullptr && to_lower(precision->text).ends_with("16")) {
    if (!reader.is_on("bf16") && !reader.is_on("fp16"))
      settings.suggest(autocast_key(to_lower(precision->text) != "fp16"), "true",
                       "Accelerate's mixed_precision");
    document.take("mixed_precision");
  }
  if (fsdp) {
    read_fsdp(reader, Dialect::Accelerate);
    reader.suggest("Accelerate", {{"fsdp", "full_shard"},
                                  {"fsdp_version", "1"},
                                  {"fsdp_auto_wrap_policy", "no_wrap"},
                                  {"fsdp_backward_prefetch", "no_prefetch"},
                                  {"fsdp_cpu_ram_efficient_loading", "true"}});
  }
  if (!deepspeed) document.drop("zero_stage offload_* deepspeed_config_file gradient_clipping");
  if (deepspeed && !document.has("deepspeed_config_file"))
    settings.suggest("zero_stage", "2", "Accelerate's default");
  if (reader.take_flag("zero3_init_flag") == false && document.has("zero_stage") &&
      trim(document.find("zero_stage")->text) == "3") {
    settings.doubt(
        "zero3_init_flag",
        "With zero3_init_flag off, each rank first loads the whole model, which is not counted.");
  }
  plan_nvme_as_host(reader);
  reader.copy("accelerate");
  if (const auto backend = document.extract("*dynamo_backend"); !backend.keys.empty())
    Reader{backend, settings}.doubt_all("*");
  reader.doubt_all("mixed_precision");
  document.drop(
      "compute_environment debug quiet downcast_bf16 enable_cpu_affinity gpu_ids multi_gpu "
      "machine_rank main_* rdzv_* same_network "
      "tpu_* deepspeed_* zero3_* offload_* fsdp_* dynamo_* num_cpu_threads_per_process "
      "max_restarts monitor_interval tee log_dir role");
}

void read_parallelism_config(Reader& reader) {
  read_mesh(reader);
  reader.doubt_all("parallelism_config", "is not read. Give its sizes as flags, such as --cp_size");
  constexpr const char* kSync = "accelerator_config.gradient_accumulation_kwargs.sync_each_batch";
  if (const auto key = reader.take_if_on(kSync)) reader.set("no_sync", "false", *key);
}

}  // namespace dryfit
