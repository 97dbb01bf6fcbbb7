#pragma once

// What turns each framework's documents into settings.

#include "input/document.h"
#include "job/device.h"

namespace dryfit {

struct Reader {
  Document document;
  Settings& settings;

  // Takes every key that the table of settings lists for the dialect. "auto" is left to the
  // default, except for a size that has a rule for it.
  void copy(std::string_view dialect);
  // Gives a setting a value that follows from `key`.
  void set(SettingKey setting, std::string_view value, const Document::Key& key) {
    settings.set(setting, value, key.origin);
  }
  struct Suggestion {
    SettingKey setting;
    std::string value;
  };
  using Suggestions = std::initializer_list<Suggestion>;
  // A framework's defaults.
  void suggest(std::string_view whose, Suggestions suggestions);
  Hardware hardware() const {
    return parse_hardware(settings.get<std::string>("gpu").value_or("a100"));
  }
  bool is_on(TypedKey<bool> setting) const { return settings.get<bool>(setting) == true; }

  // Keys that change memory in a way that is not modelled, unless they are off. They are named in
  // the report.
  void warn_of(std::string_view patterns);
  // Likewise, but they make it another job, which is refused. `what` completes "asks for".
  void refuse(std::string_view patterns, std::string_view what);
  // Degrees of a parallelism that splits a layer or a sequence. Those above 1 are refused.
  void refuse_splitting(std::string_view patterns);
  // Lists what is left as unknown.
  void finish();
};

[[noreturn]] void refuse_value(const Document::Key& key, std::string_view modelled);

enum class Dialect : std::uint8_t {
  Trainer,
  DeepSpeed,
  Accelerate,
  Axolotl,
  LlamaFactory,
  Torchtune,
  Donut,
  Peft
};

// The keys that give a setting as it is, in the dialect of that name in the table of settings.
Names keys_of(const Setting& setting, std::string_view dialect);

// By its content. Throws Error for a document that is no recipe.
Dialect recognise(const Document& document, const std::string& file);
void read_document(Dialect dialect, Document document, Settings& settings);

// trainer_arguments.cpp
void read_trainer(Reader& reader);
// The keys under `fsdp_config`, and `fsdp` itself. Returns whether they turn FSDP on.
bool read_fsdp(Reader& reader);
// engine_configs.cpp
void read_deepspeed(Reader& reader);
void read_accelerate(Reader& reader);
// recipes.cpp
void read_axolotl(Reader& reader);
void read_llama_factory(Reader& reader);

void read_donut(Reader& reader);
void read_peft(Reader& reader);
// torchtune.cpp
void read_torchtune(Reader& reader);

}  // namespace dryfit
