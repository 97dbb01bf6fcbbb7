#pragma once

#include "job/defaults.h"

namespace dryfit {

// The images of a sample, and the frozen parts of a vision-language model. The length comes first.
void resolve_images(Defaults& defaults);

}  // namespace dryfit
