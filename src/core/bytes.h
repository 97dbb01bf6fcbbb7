#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dryfit {

using Bytes = std::int64_t;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kGiB = 1024 * kMiB;
inline constexpr Bytes kTiB = 1024 * kGiB;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// "83.1 GiB", "296 MiB": three significant digits in the largest unit that fits.
std::string format_bytes(Bytes bytes);

// "1.76GiB", "1800 MiB", "2g", "0". GB means GiB, as it does on the box of a card.
// A bare number other than 0 is not a size: nobody can tell its unit.
std::optional<Bytes> parse_size(std::string_view text);

}  // namespace dryfit
