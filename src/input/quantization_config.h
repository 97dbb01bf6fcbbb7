#pragma once

#include "input/config_keys.h"
#include "job/model_config.h"

namespace dryfit {

// None for a checkpoint that is not quantised. Throws an Error for a form that is not modelled.
std::optional<StoredQuantisation> read_quantization_config(const ConfigKeys& config);

}  // namespace dryfit
