#pragma once

// A model type's constructors and forward passes, as python/dryfit/record saw them run.
// docs/recording.md has the format.

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/version.h"

namespace dryfit::program {

inline constexpr int kFormat = 1;

// The config or the job takes a turn that was not recorded. The message names the condition.
class OutsideGuards : public Error {
 public:
  using Error::Error;
};

// One of the type's classes.
struct Entry {
  std::string task;  // as the setting spells it; a model that also reads images is "causal-lm"
  std::string name;  // "Qwen3_5ForConditionalGeneration"
  std::vector<std::string> attention;  // the values of attn_implementation that it accepts
  bool checkpoints = false;            // supports_gradient_checkpointing
  bool inner_cache = false;            // use_cache is read from a part's config, or from a copy
  std::string image_processor;         // as "Qwen2VL"; empty where images were not recorded
};

struct Code;

struct Program {
  std::string model_type;
  Version transformers;
  std::vector<Entry> entries;
  std::vector<std::string> regions;  // "experts", and "fused:NAME" for a hybrid layer's kernel
  bool position_table = false;       // so no text can be longer than max_position_embeddings
  bool is_of_one_config = false;     // recorded on the spot, and so never checked
  std::shared_ptr<const Code> code;
};

// Throws an Error, which starts with `name`, for a text that is no program of this format.
std::shared_ptr<const Program> parse_program(std::string text, const std::string& name);

// A config.json with what the type's config classes add to it: defaults, aliases, derived values.
nlohmann::json derive_config(const Program& program, const nlohmann::json& config);

}  // namespace dryfit::program
