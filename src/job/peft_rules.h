#pragma once

// What PEFT does, or refuses, by a model's type.

#include <span>

#include "job/defaults.h"

namespace dryfit {

// A regular expression is one word, though it may hold commas and brackets.
Names names_or_regex(const Settings& settings, TypedKey<Names> key);

// A layer of each expert in Transformers 4, and the bare parameter that has taken its place.
struct ConvertedTarget {
  std::string_view layer;
  std::string_view parameter;
};

// The LoRA targets that PEFT turns into targets of parameters for this job. Empty for most types.
std::span<const ConvertedTarget> converted_targets(const Job& job);

// Whether `name` is `target`, or ends with it after a dot.
bool has_ending(std::string_view name, std::string_view target);

// The targets of `lora`, by default those that PEFT has for the type.
void resolve_lora_targets(Defaults& defaults, Lora& lora);

// Why get_peft_model would raise.
Diagnostics peft_failures(const Job& job);

}  // namespace dryfit
