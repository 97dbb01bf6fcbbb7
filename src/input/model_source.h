#pragma once

#include <string>

#include "job/model_config.h"

namespace dryfit {

// `name` is tried as a config file, a folder, and then a Hub id or the address of its page: in the
// local Hub cache, in the built-in catalog, and last on the Hub. Throws Error.
ModelConfig load_model(const std::string& name);

}  // namespace dryfit
