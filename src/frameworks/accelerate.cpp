// Accelerate's config, and the options of `accelerate launch`.

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "frameworks/reader.h"
#include "input/key_signs.h"
#include "job/job.h"

namespace dryfit {
namespace {

KeyTable accelerate_keys() {
  using enum KeyRow::Use;
  // clang-format off
  return {.rows = {
    {.setting = "num_processes", .use = Read},
    {.setting = "num_nodes", .keys = "num_machines", .use = Read},
    {.setting = "gradient_accumulation_steps", .keys = "deepspeed_config.gradient_accumulation_steps gradient_accumulation_steps", .use = Echo},
    {.setting = "max_grad_norm", .keys = "gradient_clipping", .use = Read},
    {.setting = "deepspeed", .keys = "deepspeed_config_file", .use = Read},
    {"zero_stage", "deepspeed_config.zero_stage zero_stage"},
    {"offload_optimizer", "deepspeed_config.offload_optimizer_device offload_optimizer_device"},
    {"offload_param", "deepspeed_config.offload_param_device offload_param_device"},
    {.setting = "gradient_checkpointing", .keys = "fsdp_config.fsdp_activation_checkpointing", .values = {{"false", "false"}}, .use = Echo},
    {.setting = "fsdp_auto_wrap_policy", .keys = "fsdp_config.fsdp_auto_wrap_policy", .values = {{"TRANSFORMER_BASED_WRAP", "transformer_based_wrap"}}, .use = Write},
    {.setting = "fsdp_offload_params", .keys = "fsdp_config.fsdp_offload_params fsdp_config.offload_params", .use = Write},
    {.setting = "cp_size", .keys = "parallelism_config.parallelism_config_cp_size", .use = Write},
    {.setting = "sp_size", .keys = "parallelism_config.parallelism_config_sp_size", .use = Write},
    {.setting = "sp_attn_implementation", .keys = "parallelism_config.parallelism_config_sp_attn_implementation", .use = Write},
    {.setting = "dp_shard_size", .keys = "parallelism_config.parallelism_config_dp_shard_size", .use = Write},
  },
      // clang-format on
      .refused = {{"use_cpu cpu", "training with no accelerator"},
                  {"use_megatron_lm megatron_lm_*", "Megatron"}},
      .unsure = "mixed_precision *dynamo_backend",
      .harmless =
          "compute_environment debug quiet downcast_bf16 enable_cpu_affinity gpu_ids multi_gpu "
          "machine_rank main_* rdzv_* same_network tpu_* deepspeed_* zero3_* offload_* fsdp_* "
          "dynamo_* "
          "num_cpu_threads_per_process max_restarts monitor_interval tee log_dir role"};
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

// Accelerate's ParallelismConfig. Its files and options put the section's name before each key.
void read_mesh(Reader& reader) {
  Document nested = reader.document.extract("parallelism_config.*", "parallelism_config.");
  nested.override_with(reader.document.extract("parallelism_config_*"));
  if (nested.keys.empty()) return;
  Reader mesh = {nested.extract("*", "parallelism_config_"), reader.settings};
  mesh.refuse_splitting("pp_size ep_size");
  mesh.copy({{"cp_size", "cp_size"},
             {"cp_comm_strategy", "cp_comm_strategy cp_handler.cp_comm_strategy"},
             {"sp_size", "sp_size"},
             {"sp_attn_implementation", "sp_attn_implementation sp_handler.sp_attn_implementation"},
             {"tp_size", "tp_size"},
             {"dp_shard_size"},
             {"dp_replicate_size"}});
  mesh.suggest("Accelerate", {{"dp_shard_size", "1"}});
  mesh.document.drop("cp_backend sp_backend *sp_seq_length *sp_seq_length_is_variable");
  for (const auto& [name, key] : mesh.document.extract("*sp_disable_in_eval").keys) {
    if (is_off(key)) mesh.doubt(key, "is off, and evaluation is planned on whole sequences");
  }
  mesh.doubt_all("*");
}

void read_accelerate(Reader& reader) {
  Document& document = reader.document;
  Settings& settings = reader.settings;
  document.keys.merge(document.extract("deepspeed_config.*", "deepspeed_config.").keys);
  const std::string type = take_distributed_type(document);
  const bool deepspeed = reader.take_flag("use_deepspeed") == true || type == "deepspeed";
  const bool fsdp = reader.take_flag("use_fsdp") == true || type == "fsdp";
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
    read_fsdp(reader, FsdpSpelling::Accelerate);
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
  reader.copy(accelerate_dialect().keys.rows);
}

// Its file speaks only for the engine that it starts.
Assignments write_for_accelerate(const Change& change, const Document& document, const Job& job) {
  const Fsdp* fsdp = job.parallel.as<Fsdp>();
  const bool is_for_zero = is_of_zero(change) || change.setting.name().starts_with("sp_") ||
                           change.setting == "gradient_accumulation_steps";
  if (change.setting != "dp_shard_size" &&
      (is_for_zero ? job.parallel.as<Zero>() == nullptr : fsdp == nullptr))
    return {};
  if (change.setting != "fsdp" || change.to.ends_with("offload"))
    return write_change(accelerate_dialect().keys.rows, change, document);
  // FSDP1 names a strategy under either key, and FSDP2 has a boolean.
  using Json = nlohmann::ordered_json;
  return {{"fsdp_config.fsdp_reshard_after_forward",
           fsdp->version == 2 ? Json(true) : Json("FULL_SHARD")},
          if_there("fsdp_config.fsdp_sharding_strategy", "FULL_SHARD")};
}

}  // namespace

const Dialect& accelerate_dialect() {
  static const Dialect kDialect = {.title = "Accelerate",
                                   .role = Dialect::Role::Accelerate,
                                   .signs = "compute_environment distributed_type",
                                   .keys = accelerate_keys(),
                                   .read = read_accelerate,
                                   .write = write_for_accelerate};
  return kDialect;
}

void read_parallelism_config(Reader& reader) {
  read_mesh(reader);
  reader.doubt_all("parallelism_config", "is not read. Give its sizes as flags, such as --cp_size");
  constexpr const char* kSync = "accelerator_config.gradient_accumulation_kwargs.sync_each_batch";
  if (const auto key = reader.take_if_on(kSync)) reader.set("no_sync", "false", *key);
}

}  // namespace dryfit
