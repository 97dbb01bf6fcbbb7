#pragma once

#include "job/defaults.h"

namespace dryfit {

inline constexpr std::int64_t kTextBesideImages = 512;

inline constexpr std::int64_t kUsualLength = 2048;

// The images of a sample, and the frozen parts of a vision-language model.
void resolve_images(Defaults& defaults);

// Of a sample's length, what its images take.
std::int64_t image_tokens(const Job& job);

}  // namespace dryfit
