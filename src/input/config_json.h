#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "job/model_config.h"

namespace dryfit {

// What of the job decides where a model's forward pass comes from.
struct ConfigOptions {
  std::string folder;             // that holds the config
  bool records = false;           // a type may be recorded on the spot
  bool job_trusts_code = false;   // so the model's own code is what trains
  bool user_trusts_code = false;  // and dryfit may run it
  bool has_images = false;
  std::optional<Version> transformers;
  // Gets a recorded model. If it throws program::OutsideGuards, another program is sought.
  std::function<void(const ModelConfig&)> try_out;
};

// A config.json as Transformers would read it. `name` becomes ModelConfig::name and starts every
// message. Throws Error for what is broken or not modelled.
ModelConfig parse_model_config(std::string_view text, const std::string& name,
                               const ConfigOptions& options = {});
ModelConfig read_model_config(const nlohmann::json& config, const std::string& name,
                              const ConfigOptions& options = {});

// The same config under other options. What was found beside it stays.
ModelConfig read_again(const ModelConfig& model, ConfigOptions options);

struct RecordedType {
  std::string model_type;
  Version transformers;
  std::vector<std::string> classes;
  std::string file;     // in the cache; empty if that cannot be written
  bool is_used = true;  // false for a type whose forward pass is written by hand
};

// Records the config's type anew, whatever programs there are.
RecordedType record_model_config(const nlohmann::json& config, const std::string& name,
                                 const ConfigOptions& options);

// Those that need no Python, in order.
std::vector<std::string> built_in_types();

}  // namespace dryfit
