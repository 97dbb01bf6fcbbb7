#pragma once

#include "job/setting.h"

namespace dryfit::setting_table {

using enum Setting::Type;

inline constexpr double kLargestBatch = 1 << 20;
inline constexpr double kLongest = 1 << 24;
inline constexpr double kLargestRank = 1 << 16;
inline constexpr double kMostElements = 1e15;
inline constexpr double kMostPixels = 1ULL << 32;

}  // namespace dryfit::setting_table
