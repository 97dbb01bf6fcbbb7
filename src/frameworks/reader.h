#pragma once

// What turns each framework's documents into settings.

#include "frameworks/dialect.h"
#include "job/device.h"

namespace dryfit {

// Each key of a document ends in one of five ways: it sets something, is refused, raises a doubt,
// is dropped as harmless, or is left as unknown and judged by its name.
struct Reader {
  using Key = Document::Key;

  Document document;
  Settings& settings;

  // A key whose value is an unknown variable becomes a doubt, and reads as absent.
  std::optional<Key> take(std::string_view name);
  // Throws Error for a value that is neither true nor false.
  std::optional<bool> take_flag(std::string_view name);
  // The key, if it is there and true.
  std::optional<Key> take_if_on(std::string_view name);

  // Takes every key that the rows list. "auto" is left to the default, except for a size that has a
  // rule for it. A value that no row of its key is for becomes a doubt.
  void copy(const KeyRows& rows);
  // Gives a setting a value that follows from `key`.
  void set(SettingKey setting, std::string_view value, const Key& key) {
    settings.set(setting, value, key.origin);
  }
  struct Suggestion {
    SettingKey setting;
    std::string value;
  };
  // A framework's defaults.
  void suggest(std::string_view whose, std::initializer_list<Suggestion> suggestions);
  Hardware hardware() const {
    return parse_hardware(settings.get<std::string>("gpu").value_or("a100"));
  }
  // The devices that train, as far as the flags and the launch line say.
  std::int64_t ranks() const {
    const Hardware given = hardware();
    return given.counted ? given.count : settings.get<std::int64_t>("num_processes").value_or(1);
  }
  bool is_on(TypedKey<bool> setting) const { return settings.get<bool>(setting) == true; }

  // `what` follows the key's name and place.
  void doubt(const Key& key, std::string_view what, Code code = Code::NotModelled);
  // Keys that move memory in a way that is not modelled, unless they are off.
  void doubt_all(std::string_view patterns,
                 std::string_view what = "moves memory, and is not modelled");
  // For a key that the framework passes over, although it looks as if it would save memory.
  void note_unused(const Key& key, std::string_view why);
  // Keys that make it another job, unless they are off. `what` completes "asks for".
  void refuse(std::string_view patterns, std::string_view what);
  // Degrees of a parallelism that splits a layer or a sequence. Those above 1 are refused.
  void refuse_splitting(std::string_view patterns);
  // Drops the harmless keys that are left, and doubts the unsure ones.
  void sort_out(const KeyTable& table);
  // Lists what is left as unknown, and doubts what looks like a size or a method.
  void finish();
};

[[noreturn]] void refuse_value(const Document::Key& key, std::string_view modelled);

const Dialect& axolotl_dialect();
const Dialect& donut_dialect();
const Dialect& llama_factory_dialect();
const Dialect& swift_dialect();
const Dialect& torchtune_dialect();
const Dialect& unsloth_dialect();

// Parts of readers that several frameworks share.

// trainer.cpp: Transformers' TrainingArguments, which most frameworks extend.
const KeyTable& training_arguments();
void read_training_arguments(Reader& reader);
Assignments write_training_argument(const Change& change, const Document& document);
// The length that these keys cut to is null, and nothing else sets one.
void doubt_no_limit(Reader& reader, std::string_view names);
// Takes the keys that describe the data, of which only a length can move memory.
void doubt_lengths_of_data(Reader& reader);

// trl.cpp: what its configs add to the Trainer's arguments.
const KeyRows& trl_keys();
// Which of TRL's trainers the keys are for, and those that only it has.
void read_method(Reader& reader);

// technique_arguments.cpp: mappings, which no row can copy as they are.
void read_techniques(Reader& reader);
// A key that gives bitsandbytes' number of bits.
void read_bits(Reader& reader, const Document::Key& bits);
void read_rank_pattern(Reader& reader, std::string_view name);

// accelerate.cpp: the Trainer's `parallelism_config`.
void read_parallelism_config(Reader& reader);
// deepspeed.cpp
void plan_nvme_as_host(Reader& reader);

// fsdp_config.cpp: the keys under `fsdp_config`, and `fsdp` itself.
enum class FsdpSpelling : std::uint8_t { Trainer, Accelerate };
void read_fsdp(Reader& reader, FsdpSpelling spelling);

// python_script.cpp, which lists the keys that a script becomes.
const Dialect& python_dialect();
// All that is common to scripts, the Trainer's arguments included. It leaves the keys that it does
// not know under from_pretrained., get_peft_model., autoconfig. and trainer.
void read_python_script(Reader& reader);
const KeyRows& python_call_keys();
// python_script_fixes.cpp
Assignments write_python_script(const Change& change, const Document& document, const Job& job);
// That of the keys which reach from_pretrained.
std::string loading_prefix(const Document& document);

// peft.cpp
const Dialect& peft_dialect();
// init_lora_weights, under this name.
void read_adapter_init(Reader& reader, std::string_view name);

}  // namespace dryfit
