// LLaMA-Factory's v1 trainer, which USE_V1 selects.

#include <filesystem>

#include "core/text.h"
#include "frameworks/llama_factory.h"
#include "input/key_signs.h"
#include "job/model_config.h"

namespace dryfit {
namespace {

const KeyTable& factory_v1_keys() {
  using enum KeyRow::Use;
  // clang-format off
  static const KeyTable kTable = {.rows = {
    {"model", "model"}, {"trust_remote_code"}, {"max_length", "cutoff_len"}, {"max_grad_norm"},
    {"per_device_train_batch_size", "micro_batch_size"}, {"global_batch_size"},
    {"attn_implementation", "flash_attn"},
    {"gradient_checkpointing", "enable_activation_checkpointing"},
    {.setting = "lora_r", .keys = "peft_config.r", .beside = {{"peft_config.name", "lora"}, {"peft_config.lora_dropout", 0.0}}},
    {.setting = "lora_target_modules", .keys = "peft_config.target_modules", .values = {{"all", "all-linear"}}, .use = Write},
    {"lora_target_modules", "peft_config.target_modules"}, {"lora_dropout", "peft_config.lora_dropout"},
    {"use_dora", "peft_config.use_dora"}, {"lora_modules_to_save", "peft_config.modules_to_save"},
    {.setting = "load_in_4bit", .keys = "quant_config.quantization_bit", .values = {{"4", "true"}}, .beside = {{"quant_config.name", "bnb"}}, .use = Write},
    {.setting = "load_in_8bit", .keys = "quant_config.quantization_bit", .values = {{"4", "false"}}, .use = Write},
    {"use_bnb_nested_quant", "quant_config.double_quantization"},
    {.setting = "deepspeed", .keys = "dist_config.config_file", .use = Read},
  },
      // clang-format on
      .unsure = "peft_config.adapter_name_or_path quant_config.compute_dtype mixed_precision",
      .harmless =
          "template custom_chat_template eval_dataset output_dir learning_rate num_train_epochs "
          "max_steps batching_workers lr_scheduler_config* seed full_determinism save_* "
          "resume_from_checkpoint logging_steps sample_backend max_new_tokens *timeout "
          "peft_config.lora_alpha peft_config.use_rslora quant_config.quantization_type "
          "dist_config.dcp_path dist_config.pin_memory *cp_mode"};
  return kTable;
}

std::string plugin_name(Reader& reader, const std::string& config) {
  return as_name(reader.take(config + ".name").value_or(Reader::Key{}).text);
}

// The command chooses the trainer. A file that is given alone says it only by its names.
void refuse_other_trainers(Reader& reader) {
  const std::optional<Reader::Key> data = reader.take("train_dataset");
  const std::string& command = reader.document.command;
  if (const auto kind = reader.take("model_class"); kind && as_name(kind->text) != "llm")
    refuse_value(*kind, "llm");
  if (!data) return;
  const std::string file = std::filesystem::path(data->text).filename().string();
  for (const std::string& word : command.empty() ? words_in(file) : Names{command}) {
    if (is_among(word, "dpo rm"))
      refuse_value({word, {data->origin.kind, data->origin.place, "the trainer"}}, "v1's sft");
  }
  if (has_sign_of_images(file))
    reader.settings.suggest("images", "1", "the name of its data set says so");
}

// Only an engine casts the weights, and there is no autocast.
void foresee_mixed_dtypes(const ModelConfig& model, Settings& settings) {
  if (settings.get<bool>("upcast_trainable") != true || settings.has("fsdp") ||
      settings.has("zero_stage") || !is_half(model.stored_dtype.value_or(DType::Float32)))
    return;
  settings.diagnostics.push_back(failure(
      Code::TechniqueRefused,
      "With no FSDP2 or DeepSpeed, v1's freeze tuning fails where its fp32 layers meet the others. "
      "Set cast_trainable_params_to_fp32 to false."));
}

void read_v1_adapters(Reader& reader) {
  Document& document = reader.document;
  const Reader::Key* named = document.find("peft_config.name");
  if (named != nullptr && !is_among(as_name(named->text), "lora freeze"))
    refuse_value(*named, "lora and freeze");
  const std::string kind = plugin_name(reader, "peft_config");
  if (kind == "lora" || reader.settings.is_flag("lora_r")) {
    read_factory_targets(reader, "peft_config.target_modules");
    if (kind == "lora") reader.suggest("LLaMA-Factory", {{"lora_dropout", "0.05"}});
    return;
  }
  if (kind == "freeze") {
    read_frozen_layers(reader, "peft_config.");
    reader.settings.for_model.emplace_back(foresee_mixed_dtypes);
  }
  if (reader.take_flag("peft_config.cast_trainable_params_to_fp32") != false)
    reader.suggest("LLaMA-Factory", {{"upcast_trainable", "true"}});
}

void read_v1_quantisation(Reader& reader) {
  const auto name = reader.take("quant_config.name");
  if (!name) return;
  if (!is_among(as_name(name->text), "bnb auto")) refuse_value(*name, "bnb");
  read_bits(reader,
            reader.take("quant_config.quantization_bit").value_or(Reader::Key{"4", name->origin}));
}

void read_v1_kernels(Reader& reader) {
  const Document kernels = reader.document.extract("kernel_config.*", "kernel_config.");
  const Reader::Key* name = kernels.find("name");
  if (name == nullptr) return;
  if (name->text == "liger_kernel" && !kernels.has("include_kernels")) {
    reader.set("use_liger_kernel", "true", *name);
    reader.suggest("LLaMA-Factory", {{"liger_kernel_config",
                                      "fused_linear_cross_entropy=false,cross_entropy=true"}});
  } else if (name->text == "auto") {
    doubt_fused_experts(reader, *name);
  } else {
    reader.doubt(*name, "is modelled only as auto, or as liger_kernel with all its kernels");
  }
}

void read_v1_batches(Reader& reader) {
  const auto strategy = reader.take("batching_strategy");
  if (!strategy) return;
  // The dynamic ones fill a budget of micro_batch_size texts at the full length.
  const std::string name = as_name(strategy->text);
  if (!is_among(name, "normal dynamic_batching padding_free dynamic_padding_free"))
    refuse_value(*strategy, "normal, padding_free and their dynamic forms");
  if (name.ends_with("padding_free")) reader.set("padding_free", "true", *strategy);
  if (name == "dynamic_batching") reader.suggest("LLaMA-Factory", {{"padded", "true"}});
}

// FSDP2Engine.prepare_model, which does nothing outside a process group.
void read_v1_sharding(Reader& reader) {
  const Reader::Key* named = reader.document.find("dist_config.name");
  if (named != nullptr && !is_among(as_name(named->text), "fsdp2 deepspeed"))
    refuse_value(*named, "fsdp2 and deepspeed");
  reader.refuse_splitting(
      "cp_size dist_config.cp_size mp_replicate_size dist_config.mp_replicate_size");
  const std::string engine = plugin_name(reader, "dist_config");
  const bool in_bf16 = reader.take_flag("bf16") != false;
  const bool reshards = reader.take_flag("dist_config.reshard_after_forward") != false;
  const bool offloads = reader.take_flag("dist_config.offload_params") == true;
  const std::string init = plugin_name(reader, "init_config");
  if (engine == "deepspeed") return reader.suggest("LLaMA-Factory", {{"bf16", "true"}});
  reader.document.drop("dist_config.config_file");
  if (engine != "fsdp2" || (reader.ranks() == 1 && !reader.is_on("ddp"))) return;
  reader.suggest(
      "LLaMA-Factory",
      {{"fsdp", reshards ? "full_shard" : "shard_grad_op"},
       {"fsdp_version", "2"},
       {"fsdp_wrap_embeddings", "false"},
       {"fsdp_extra_units", "embedding,adapters"},
       {"fsdp_reshard_root", "true"},
       {"fsdp_offload_params", offloads ? "true" : "false"},
       {"fsdp_reduce_dtype", "fp32"},
       {"fsdp_autocast", "false"},
       {"bf16", in_bf16 ? "true" : "false"},
       {"load_on_device", is_among(init, "init_on_meta init_on_rank0") ? "false" : "true"}});
  if (!in_bf16)
    reader.settings.doubt("bf16",
                          "Without bf16, v1's FSDP2 gathers in fp32, which is not modelled.");
}

}  // namespace

bool is_factory_v1(const Document& document) {
  return is_among(document.command, "sft dpo rm") ||
         document.has_any("train_dataset model_class dist_config.name peft_config.name");
}

void read_factory_v1(Reader& reader) {
  reader.settings.loss_code = LossCode::LlamaFactoryV1;
  refuse_other_trainers(reader);
  read_v1_adapters(reader);
  read_v1_quantisation(reader);
  read_v1_kernels(reader);
  read_v1_batches(reader);
  read_v1_sharding(reader);
  if (const auto optimizer = reader.take("optim_config.name")) {
    if (as_name(optimizer->text) != "muon") refuse_value(*optimizer, "muon");
    reader.set("optim", "muon", *optimizer);
    reader.document.drop("optim_config.*");
  }
  reader.copy(factory_v1_keys().rows);
  reader.suggest("LLaMA-Factory", {{"framework", "plain"},
                                   {"model", "Qwen/Qwen3-4B-Instruct-2507"},
                                   {"dtype", "auto"},
                                   {"load_on_device", "true"},
                                   {"per_device_train_batch_size", "1"},
                                   {"max_length", "2048"},
                                   {"gradient_checkpointing", "true"},
                                   {"use_bnb_nested_quant", "true"},
                                   {"kbit_upcast", "none"}});
  reader.sort_out(factory_v1_keys());
}

// It derives the accumulation from the whole batch, which a fix keeps.
Assignments write_for_factory_v1(const Change& change, const Document& document) {
  if (change.setting == "gradient_accumulation_steps" && document.has("global_batch_size"))
    return {
        {"global_batch_size", parse_integer(document.find("global_batch_size")->text).value_or(1)}};
  return write_change(factory_v1_keys().rows, change, document);
}

}  // namespace dryfit
