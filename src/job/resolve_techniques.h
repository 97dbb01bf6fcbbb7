#pragma once

// The parts of resolve_method, and what they share.

#include "job/defaults.h"

namespace dryfit {

// In this order.
void resolve_kernels(Defaults& defaults);
void resolve_cut_cross_entropy(Defaults& defaults);
void resolve_padding_free(Defaults& defaults);
void resolve_sdpa_varlen(Defaults& defaults);
void resolve_quantised_experts(Defaults& defaults);
void resolve_lora_kernels(Defaults& defaults);
void resolve_activation_offloading(Defaults& defaults);
void resolve_optimizer(Defaults& defaults);

inline bool runs_eagerly(const Job& job) {
  return !is_compiled_by_xla(job) && job.device.runtime != Runtime::Gaudi;
}

// In these two, `why` follows the setting's name and place.
void doubt_setting(Defaults& defaults, SettingKey key, std::string_view why);
// For a setting that is not counted. A flag is then a slip, and throws. A file's key is a doubt.
void decline(Defaults& defaults, SettingKey key, std::string_view why);

// The names and values in a JSON object, or in "a=1,b=2". Other text is declined.
std::vector<std::pair<std::string, std::string>> options_in(Defaults& defaults,
                                                            TypedKey<std::string> key);

}  // namespace dryfit
