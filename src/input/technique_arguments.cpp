// The Trainer's and TRL's arguments for kernels, adapters and optimizers.

#include "core/text.h"
#include "input/reader.h"

namespace dryfit {

void read_techniques(Reader& reader) {
  for (const auto& [name, key] : reader.document.extract("liger_kernel_config*").keys) {
    // Liger's defaults have every kernel on but the unfused loss.
    if (reader.is_on("use_liger_kernel") &&
        parse_boolean(key.text) != !name.ends_with(".cross_entropy"))
      reader.doubt(key, "changes Liger's kernels, which are modelled only all together");
  }
  reader.document.drop("optim_args");
  reader.doubt_all("use_dora optim_target_modules activation_offloading padding_free");
}

}  // namespace dryfit
