#pragma once

#include "core/text.h"
#include "input/flags.h"
#include "input/recorded_config.h"
#include "plan/plan.h"

namespace dryfit {

// Reads a text as a program, and trains two layers of its default config for a step. False if that
// is refused. Anything else than an Error is a fault.
inline bool runs_as_program(const std::string& text) try {
  static const Names kJobs = {
      "--max_length 8", "--max_length 8 --gradient_checkpointing --bf16 --dtype bf16",
      "--max_length 8 --lora_r 4 --lora_target_modules all-linear --load_in_4bit",
      "--max_length 8 --attn_implementation eager --gpu 2xh100 --zero_stage 3 --bf16"};
  ModelConfig model = {.name = "the config"};
  const nlohmann::json shallow = {{"num_hidden_layers", 2}};
  read_recorded(program::parse_program(text, "the program"), shallow, model);
  simulate(load_job(parse_flags(split(kJobs[text.size() % kJobs.size()], " ")), model));
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace dryfit
