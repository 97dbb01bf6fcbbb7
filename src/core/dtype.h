#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace dryfit {

// In the order of PyTorch's type promotion.
enum class DType : std::uint8_t {
  Bool,
  UInt8,
  Int8,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64
};

constexpr std::int64_t size_of(DType dtype) {
  constexpr std::array<std::int64_t, 9> kSizes = {1, 1, 1, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<std::size_t>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 9> kNames = {"bool", "uint8", "int8", "int32", "int64",
                                                      "fp16", "bf16",  "fp32", "fp64"};
  return kNames[static_cast<std::size_t>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

constexpr DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::Float32;
  return a > b ? a : b;
}

}  // namespace dryfit
