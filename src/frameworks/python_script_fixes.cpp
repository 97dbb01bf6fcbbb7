// Which keys of a Python script say a change. python_script.cpp lists them.

#include <algorithm>

#include "core/text.h"
#include "frameworks/reader.h"
#include "job/job.h"

namespace dryfit {
namespace {

std::string name_in_torch(std::string_view dtype) {
  return dtype == "bf16"   ? "bfloat16"
         : dtype == "fp16" ? "float16"
         : dtype == "fp32" ? "float32"
                           : std::string(dtype);
}

nlohmann::ordered_json python_value(const Change& change) {
  if (change.setting == "dtype" || change.setting == "bnb_4bit_quant_storage")
    return name_in_torch(change.to);
  if (change.setting == "lora_target_modules" && change.to != "all-linear")
    return split(change.to, ",");
  return typed_value(change.setting, change.to);
}

// To each of `keys` that the script has, or else to `otherwise` if there is one.
Assignments assign_to(const Document& document, const Names& keys, const std::string& otherwise,
                      const nlohmann::ordered_json& value) {
  Assignments all;
  for (const std::string& key : keys) {
    if (document.has(key) || document.nulls.contains(key)) all.push_back({key, value});
  }
  if (all.empty() && !otherwise.empty()) all.push_back({otherwise, value});
  return all;
}

Assignments write_quantisation(const Document& document, const Job& job) {
  return {{document.has("from_pretrained.load_in_4bit") ? "from_pretrained.load_in_4bit"
                                                        : "bitsandbytesconfig.load_in_4bit",
           true},
          {"bitsandbytesconfig.bnb_4bit_quant_type", "nf4"},
          {"bitsandbytesconfig.bnb_4bit_compute_dtype", name_in_torch(name_of(job.dtype))}};
}

// PEFT trains a new head only if it is told the task.
Assignments write_adapter(const Change& change, const Job& job) {
  static constexpr std::pair<Task, const char*> kTypes[] = {
      {Task::CausalLm, "CAUSAL_LM"},
      {Task::SequenceClassification, "SEQ_CLS"},
      {Task::QuestionAnswering, "QUESTION_ANS"},
      {Task::Seq2Seq, "SEQ_2_SEQ_LM"}};
  Assignments all = {{"loraconfig.r", python_value(change)}};
  for (const auto& [task, type] : kTypes) {
    if (task == job.task) all.push_back({"loraconfig.task_type", type});
  }
  return all;
}

Assignments write_to_call(const Change& change, const KeyRow& row, const Document& document,
                          const Job& job) {
  const SettingKey setting = change.setting;
  const Names keys = row.names();
  if (setting == "load_in_4bit" && change.to == "true") return write_quantisation(document, job);
  if (setting == "lora_r" && change.from.empty()) return write_adapter(change, job);
  std::string otherwise = keys.front();
  if (otherwise.starts_with("from_pretrained.")) {
    const bool is_old = setting == "dtype" && job.transformers < Version{4, 56};
    otherwise = loading_prefix(document) + (is_old ? "torch_" : "") + std::string(setting.name());
  } else if (otherwise.starts_with("loraconfig.") && !document.has("loraconfig.class") &&
             document.has("get_peft_model.class")) {
    otherwise = keys.back();
  }
  Names all = keys;
  for (const char* old : {"", "torch_"})
    all.push_back(fmt::format("model_init_kwargs.{}{}", old, setting.name()));
  Assignments assignments = assign_to(document, all, otherwise, python_value(change));
  if (setting == "dtype" && document.has("bitsandbytesconfig.bnb_4bit_compute_dtype"))
    assignments.push_back({"bitsandbytesconfig.bnb_4bit_compute_dtype", python_value(change)});
  if (const Document::Key* loss = document.find("loss.class");
      setting == "mini_batch_size" && loss != nullptr && !loss->text.starts_with("Cached"))
    assignments.push_back({"loss.class", "Cached" + loss->text});
  return assignments;
}

}  // namespace

std::string loading_prefix(const Document& document) {
  const Document::Key* loader = document.find("from_pretrained.class");
  return loader == nullptr                       ? "model_init_kwargs."
         : loader->text == "SentenceTransformer" ? "from_pretrained.model_kwargs."
                                                 : "from_pretrained.";
}

Assignments write_python_script(const Change& change, const Document& document, const Job& job) {
  const SettingKey setting = change.setting;
  const KeyRows& rows = python_call_keys();
  if (const auto row = std::ranges::find(rows, setting, &KeyRow::setting); row != rows.end())
    return write_to_call(change, *row, document, job);
  const bool is_trl = job.framework == Framework::Trl;
  if (setting == "max_length") {
    const std::string keys = "max_length max_seq_length trainer.max_length trainer.max_seq_length";
    return assign_to(document,
                     split(is_trl ? keys : "model.max_seq_length tokenizer.max_length", " "),
                     is_trl ? "max_length" : "", python_value(change));
  }
  if (setting == "use_cache") {
    return assign_to(document, {"use_cache", "model.use_cache", "from_pretrained.use_cache"}, "",
                     python_value(change));
  }
  if (setting == "pad_to_multiple_of" && !is_trl) {
    const bool pads = document.has("data_collator.class");
    return assign_to(document, {}, pads ? "data_collator.pad_to_multiple_of" : "",
                     python_value(change));
  }
  // The script has turned it on itself, and no argument turns it off.
  if (setting == "gradient_checkpointing" && change.to == "false" &&
      document.has_any("gradient_checkpointing_enable.class prepare_model_for_kbit_training.class"))
    return {};
  Assignments all = trainer_dialect().write(change, document, job);
  for (Assignment& one : all) {
    if (document.has("trainer." + one.key)) one.key.insert(0, "trainer.");
  }
  return all;
}

}  // namespace dryfit
