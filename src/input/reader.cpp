#include "input/reader.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"

namespace dryfit {

Names keys_of(const Setting& setting, std::string_view dialect) {
  Names keys;
  for (const std::string& word : split(setting.keys, " ")) {
    if (word == dialect) {
      keys.emplace_back(setting.name);
      for (std::string& alias : split(setting.aliases, " ")) keys.push_back(std::move(alias));
    } else if (word.starts_with(dialect) && word[dialect.size()] == ':') {
      keys.push_back(word.substr(dialect.size() + 1));
    }
  }
  return keys;
}

std::optional<Document::Key> Reader::take(std::string_view name) {
  std::optional<Key> key = document.take(name);
  if (!key || !key->unresolved) return key;
  doubt(*key, fmt::format("is {}, whose value is not known", printable(key->text)),
        Code::Unresolved);
  return std::nullopt;
}

std::optional<bool> Reader::take_flag(std::string_view name) {
  const std::optional<Key> key = take(name);
  if (!key) return std::nullopt;
  if (const std::optional<bool> flag = parse_boolean(key->text)) return flag;
  throw Error("{}: {} cannot be '{}'. Give true or false.", printable(key->origin.place),
              printable(key->origin.key), printable(key->text));
}

std::optional<Document::Key> Reader::take_if_on(std::string_view name) {
  const Key* found = document.find(name);
  const std::optional<Key> key = found != nullptr ? std::optional(*found) : std::nullopt;
  return take_flag(name) == true ? key : std::nullopt;
}

void Reader::copy(std::string_view dialect) {
  for (const Setting& setting : all_settings()) {
    for (const std::string& name : keys_of(setting, dialect)) {
      // A file or a model that cannot be found gets a refusal later, unless a flag stands in.
      const bool as_written = setting.type == Setting::Type::Text || settings.is_flag(setting);
      const std::optional<Key> key = as_written ? document.take(name) : take(name);
      if (!key || (key->unresolved && settings.is_flag(setting))) continue;
      const bool has_auto = setting.type == Setting::Type::Count || setting.name == "dtype";
      if (!has_auto && to_lower(trim(key->text)) == "auto") continue;
      const Settings::Entry* other = settings.find(setting);
      if (other != nullptr && other->origin.kind == Origin::Kind::Launch &&
          key->origin.kind == Origin::Kind::Launch && other->text != trim(key->text) &&
          setting.type != Setting::Type::Boolean) {
        doubt(*key,
              fmt::format("disagrees with {}, which is the one planned",
                          printable(other->origin.key)),
              Code::UnknownKey);
      } else {
        set(setting, key->text, *key);
      }
    }
  }
}

void refuse_value(const Document::Key& key, std::string_view modelled) {
  throw Error(
      "{}: {} is {}, which is not modelled. dryfit models {}; for the rest, use `dryfit run`.",
      printable(key.origin.place), printable(key.origin.key), printable(key.text), modelled);
}

void Reader::suggest(std::string_view whose, std::initializer_list<Suggestion> suggestions) {
  for (const auto& [name, value] : suggestions)
    settings.suggest(name, value, fmt::format("{}'s default", whose));
}

void Reader::doubt(const Key& key, std::string_view what, Code code) {
  settings.doubt(
      printable(key.origin.key),
      fmt::format("{} in {} {}.", printable(key.origin.key), printable(key.origin.place), what),
      code);
}

void Reader::doubt_all(std::string_view patterns, std::string_view what) {
  for (const auto& [name, key] : document.extract(patterns).keys) {
    if (!is_off(key)) doubt(key, what);
  }
}

void Reader::note_unused(const Key& key, std::string_view why) {
  settings.diagnostics.push_back(
      note(Code::Unused, fmt::format("{} in {} does nothing: {}.", printable(key.origin.key),
                                     printable(key.origin.place), why)));
}

void Reader::refuse(std::string_view patterns, std::string_view what) {
  for (const auto& [name, key] : document.extract(patterns).keys) {
    if (is_off(key) || settings.is_ignored(name)) continue;
    throw Error("{}: {} is {}, which asks for {}. That is not modelled: use `dryfit run`.",
                printable(key.origin.place), printable(key.origin.key), printable(key.text), what);
  }
}

void Reader::refuse_splitting(std::string_view patterns) {
  for (auto& [name, key] : document.extract(patterns).keys) {
    if (parse_integer(key.text) != 1) document.keys.emplace(name, std::move(key));
  }
  refuse(patterns, "tensor, pipeline, context or expert parallelism");
}

void Reader::finish() {
  for (const auto& [name, key] : std::exchange(document.keys, {})) {
    settings.unknown.push_back(printable(key.origin.key));
    if (may_move_memory(name, key))
      doubt(key, "is not known, and looks like a size or a method", Code::UnknownKey);
  }
}

Dialect recognise(const Document& document, const std::string& file) {
  static constexpr std::pair<Dialect, std::string_view> kSigns[] = {
      {Dialect::Peft, "peft_type"},
      {Dialect::Accelerate, "compute_environment distributed_type"},
      {Dialect::DeepSpeed,
       "zero_optimization.* train_micro_batch_size_per_gpu bf16.enabled fp16.enabled"},
      {Dialect::Axolotl, "base_model sequence_len"},
      {Dialect::Torchtune, "model._component_"},
      {Dialect::Donut, "train_batch_sizes"},
      {Dialect::LlamaFactory, "finetuning_type cutoff_len lora_target template"},
      {Dialect::Trainer,
       "model_name_or_path per_device_train_batch_size output_dir learning_rate max_length "
       "max_seq_length gradient_checkpointing"},
  };
  if (document.has("model_type") && document.has_any("architectures hidden_size d_model n_embd")) {
    throw Error("{} is a model's config, not a recipe. Give it with --model.", printable(file));
  }
  if (document.has_any("data.class_path train.micro_batch_size")) {
    throw Error("{} is a config of LitGPT, which is not modelled. Use `dryfit run`.",
                printable(file));
  }
  for (const auto& [dialect, signs] : kSigns) {
    if (document.has_any(signs)) return dialect;
  }
  throw Error(
      "{} is not a config of DeepSpeed, Accelerate, the Trainer, TRL, Axolotl, LLaMA-Factory, "
      "torchtune, Donut or PEFT. Give its settings as flags.",
      printable(file));
}

void read_document(Dialect dialect, Document document, Settings& settings) {
  static constexpr std::array kReaders = {read_trainer, read_deepspeed,     read_accelerate,
                                          read_axolotl, read_llama_factory, read_torchtune,
                                          read_donut,   read_peft};
  Reader reader = {std::move(document), settings};
  kReaders.at(static_cast<std::size_t>(dialect))(reader);
  reader.finish();
}

}  // namespace dryfit
