// torchtune's recipes, with the defaults that its source has.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "frameworks/reader.h"
#include "job/model_config.h"

namespace dryfit {
namespace {

using Key = Document::Key;

const KeyTable& torchtune_keys() {
  using enum KeyRow::Use;
  // clang-format off
  static const KeyTable kTable = {.rows = {
    {"per_device_train_batch_size", "batch_size"}, {"gradient_accumulation_steps"},
    {"per_device_eval_batch_size", "batch_size_val"},
    {"max_length", "tokenizer.max_seq_len"}, {"packing", "dataset.packed"}, {"dtype", "dtype"},
    {"gradient_checkpointing", "enable_activation_checkpointing"},
    {.setting = "loss_type", .keys = "loss._component_", .values = {{"torchtune.modules.loss.LinearCrossEntropyLoss", "split_nll"}}, .use = Write},
    {.setting = "optim", .keys = "optimizer.fused", .values = {{"true", "adamw_torch_fused"}}, .use = Write},
    {"optimizer_in_bwd"}, {"max_grad_norm", "clip_grad_norm"},
    {.setting = "lora_r", .keys = "model.lora_rank", .use = Read}, {"lora_dropout", "model.lora_dropout"},
    {.setting = "load_in_4bit", .keys = "model.quantize_base", .values = {{"true", "true"}}, .use = Write},
    {"fsdp_offload_params", "fsdp_cpu_offload fsdp.cpu_offload"},
  },
      // clang-format on
      .refused = {{"teacher_model.* ref_checkpointer.* ppo_* grpo_* kd_loss.*", "a second model"}},
      .unsure =
          "compile compile.* enable_activation_offloading model.use_dora "
          "loss.num_output_chunks enable_fp8_training quantizer._component_",
      .harmless =
          "output_dir tokenizer.* checkpointer.* resume_from_checkpoint save_* seed shuffle "
          "epochs max_steps_per_epoch optimizer.* lr_scheduler.* "
          "loss.* device metric_logger.* log_* profiler.* model.lora_alpha "
          "data_parallel_shard_dim quantizer.* tensor_parallel_plan.* low_cpu_ram"};
  return kTable;
}

// torchtune.models.llama3_1.lora_llama3_1_8b, less the path and the adapter.
std::string torchtune_model(const Key& component, const std::string& builder) {
  static constexpr std::pair<std::string_view, std::string_view> kModels[] = {
      {"llama3_1_", "meta-llama/Llama-3.1-{}"},
      {"llama3_2_", "meta-llama/Llama-3.2-{}"},
      {"llama3_3_", "meta-llama/Llama-3.3-{}-Instruct"},
      {"llama3_", "meta-llama/Meta-Llama-3-{}"},
      {"llama2_", "meta-llama/Llama-2-{}-hf"},
      {"mistral_", "mistralai/Mistral-{}-v0.1"},
      {"qwen2_5_", "Qwen/Qwen2.5-{}"},
      {"qwen2_", "Qwen/Qwen2-{}"},
      {"qwen3_", "Qwen/Qwen3-{}"},
      {"gemma2_", "google/gemma-2-{}"},
      {"gemma_", "google/gemma-{}"},
      {"phi3_", "microsoft/Phi-3-{}-4k-instruct"},
      {"phi4_", "microsoft/phi-4"}};
  for (const auto& [prefix, pattern] : kModels) {
    if (!builder.starts_with(prefix)) continue;
    std::string size = builder.substr(prefix.size());
    for (const std::string_view suffix : {"_base", "_instruct"}) {
      if (size.ends_with(suffix)) size.resize(size.size() - suffix.size());
    }
    std::ranges::replace(size, '_', '.');
    return fmt::format(fmt::runtime(pattern), size);
  }
  throw Error("{}: dryfit does not know the model {}. Give its config with --model.",
              printable(component.origin.place), printable(component.text));
}

std::string last_part(const Key& component) {
  return to_lower(component.text.substr(component.text.rfind('.') + 1));
}

void read_torchtune_adapter(Reader& reader, const Key& component) {
  Document& document = reader.document;
  Names targets = split(document.take("model.lora_attn_modules").value_or(Key{}).text, ",[]'\"");
  std::ranges::replace(targets, std::string("output_proj"), std::string("o_proj"));
  if (reader.take_flag("model.apply_lora_to_mlp") == true)
    targets.insert(targets.end(), {"gate_proj", "up_proj", "down_proj"});
  if (reader.take_flag("model.apply_lora_to_output") == true) targets.emplace_back("lm_head");
  reader.set("lora_target_modules", fmt::format("{}", fmt::join(targets, ",")), component);
  reader.suggest("torchtune", {{"lora_r", "8"},
                               {"lora_dtype", "model"},
                               {"use_bnb_nested_quant", "true"},
                               {"kbit_upcast", "none"}});
  if (reader.take_flag("model.quantize_base") == true || last_part(component).starts_with("qlora_"))
    reader.set("load_in_4bit", "true", component);
}

// Its rotary tables are fp32, for all positions. Qwen's are twice as wide, and the LoRA builders of
// most models make one a layer.
void count_rotary_tables(const ModelConfig& model, Settings& settings) {
  const bool is_qwen = model.model_type.starts_with("qwen");
  const bool is_shared =
      !settings.has("lora_r") || (model.model_type == "llama" && model.max_positions > 8192);
  const Bytes each = model.max_positions * model.head_dim * (is_qwen ? 8 : 4);
  settings.suggest("extra_buffers", fmt::format("{}B", each * (is_shared ? 1 : model.layers)),
                   "torchtune's rotary tables");
}

void read_torchtune_optimizer(Reader& reader) {
  const std::optional<Key> component = reader.document.take("optimizer._component_");
  const bool fused = reader.take_flag("optimizer.fused") == true;
  if (!component) return;
  const std::string name = last_part(*component);
  const bool of_torchao = component->text.starts_with("torchao.");
  const std::string_view optimizer = name == "adamw" || name == "adam"
                                         ? (fused ? "adamw_torch_fused" : "adamw_torch")
                                     : of_torchao && name == "adamw8bit" ? "adamw_torch_8bit"
                                     : of_torchao && name == "adamw4bit" ? "adamw_torch_4bit"
                                     : name == "pagedadamw8bit"          ? "paged_adamw_8bit"
                                     : name == "pagedadamw"              ? "paged_adamw_32bit"
                                     : name == "adamw8bit"               ? "adamw_8bit"
                                                                         : "";
  if (optimizer.empty()) refuse_value(*component, "AdamW and its 8-bit, 4-bit and paged forms");
  reader.set("optim", optimizer, *component);
}

void read_torchtune_sharding(Reader& reader, const Key& component) {
  const std::string ends = reader.take("custom_sharded_layers").value_or(Key{}).text;
  const bool reshards = reader.take_flag("fsdp_reshard_after_forward") != false;
  // A recipe for one device is known by its name, or by its config's.
  if (reader.ranks() == 1 || reader.settings.program.ends_with("single_device") ||
      component.origin.place.find("single_device") != std::string::npos)
    return;
  // get_shard_conditions leaves them in the root unit unless the recipe names them.
  Names units;
  if (ends.find("tok_embeddings") != std::string::npos) units.emplace_back("embedding");
  if (ends.find("output") != std::string::npos) units.emplace_back("head");
  if (!units.empty())
    reader.suggest("torchtune", {{"fsdp_extra_units", fmt::format("{}", fmt::join(units, ","))}});
  reader.suggest("torchtune", {{"fsdp", reshards ? "full_shard" : "shard_grad_op"},
                               {"fsdp_version", "2"},
                               {"fsdp_wrap_embeddings", "false"}});
}

// OmegaConf's ${key}, where that is a whole value.
void interpolate(Document& document) {
  for (auto& [name, key] : document.keys) {
    if (!key.text.starts_with("${") || !key.text.ends_with('}')) continue;
    if (const Key* other = document.find(key.text.substr(2, key.text.size() - 3)))
      key.text = other->text;
  }
}

void read_torchtune(Reader& reader) {
  Document& document = reader.document;
  interpolate(document);
  const Key component = document.take("model._component_").value_or(Key{});
  std::string builder = last_part(component);
  if (builder.starts_with("lora_") || builder.starts_with("qlora_")) {
    builder.erase(0, builder.find('_') + 1);
    read_torchtune_adapter(reader, component);
  }
  if (!reader.settings.has("model"))
    reader.set("model", torchtune_model(component, builder), component);
  read_torchtune_optimizer(reader);
  if (const auto loss = document.take("loss._component_")) {
    const std::string name = last_part(*loss);
    if (name.find("crossentropy") == std::string::npos && !name.starts_with("ce"))
      refuse_value(*loss, "cross-entropy");
    reader.set("loss_type",
               name == "linearcrossentropyloss"    ? "split_nll"
               : name == "cewithchunkedoutputloss" ? "split_logits_nll"
                                                   : "nll",
               *loss);
  }
  reader.refuse_splitting("tensor_parallel_dim context_parallel_dim");
  if (const auto every = document.take("run_val_every_n_steps"))
    reader.set("do_eval", "true", *every);
  reader.copy(torchtune_keys().rows);
  doubt_lengths_of_data(reader);
  doubt_no_limit(reader, "tokenizer.max_seq_len");
  if (const Settings::Entry* batch = reader.settings.find("per_device_train_batch_size"))
    reader.suggest("torchtune", {{"per_device_eval_batch_size", batch->text}});
  reader.suggest("torchtune", {{"framework", "plain"},
                               {"dtype", "bf16"},
                               {"padded", "false"},
                               {"use_cache", "false"},
                               {"use_reentrant", "false"},
                               {"max_grad_norm", "0"}});
  read_torchtune_sharding(reader, component);
  reader.settings.program = "torchtune";
  reader.settings.for_model.emplace_back(count_rotary_tables);
  if (const Settings::Entry* dtype = reader.settings.find("dtype");
      as_name(dtype->text) == "fp16") {
    reader.settings.diagnostics.push_back(
        failure(Code::TechniqueRefused, "torchtune refuses fp16. Make dtype bf16 or fp32."));
  }
  reader.settings.diagnostics.push_back(note(
      Code::PortedModel,
      "torchtune has model code of its own. This is for Transformers' model of the same shapes."));
  if (const auto copies = reader.take("data_parallel_replicate_dim");
      copies && parse_integer(copies->text) != 1)
    reader.doubt(*copies, "shards over fewer devices, which is not modelled");
}

}  // namespace

const Dialect& torchtune_dialect() {
  static const Dialect kDialect = {.name = "torchtune",
                                   .title = "torchtune",
                                   .signs = "model._component_",
                                   .keys = torchtune_keys(),
                                   .read = read_torchtune};
  return kDialect;
}

}  // namespace dryfit
