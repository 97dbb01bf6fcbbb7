#pragma once

#include <string>

#include "input/config_json.h"
#include "job/settings.h"

namespace dryfit {

// `name` is tried as a config file, a folder, and then a Hub id or the address of its page: in the
// local Hub cache, in the built-in catalog, and last on the Hub. Throws Error.
ModelConfig load_model(const std::string& name, const ConfigOptions& options = {});

// These throw Error if the settings name no model.
ModelConfig load_model_of(const Settings& settings);
RecordedType record_model(const Settings& settings);

ConfigOptions config_options(const Settings& settings);

}  // namespace dryfit
