#pragma once

#include <cstdint>

namespace dryfit {

// No tensor may be larger (1 PiB), and no job may hold more at once (1 EiB). Sums of sizes under
// these limits cannot overflow.
inline constexpr std::int64_t kLargestTensor = std::int64_t{1} << 50;
inline constexpr std::int64_t kLargestTotal = std::int64_t{1} << 60;

[[noreturn]] void throw_too_large();

inline std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kLargestTensor) throw_too_large();
  return product;
}

}  // namespace dryfit
