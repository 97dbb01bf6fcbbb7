#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace dryfit {

// In the order of PyTorch's type promotion.
enum class DType : std::uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float8E4M3,
  Float8E5M2,
  Float8E8M0,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128
};

struct DTypeFacts {
  std::int64_t size;
  std::string_view name;
  std::string_view in_torch;
};

inline constexpr std::array<DTypeFacts, 15> kDTypes = {{
    {1, "bool", "bool"},
    {1, "uint8", "uint8"},
    {1, "int8", "int8"},
    {2, "int16", "int16"},
    {4, "int32", "int32"},
    {8, "int64", "int64"},
    {1, "fp8", "float8_e4m3fn"},
    {1, "fp8_e5m2", "float8_e5m2"},
    {1, "fp8_e8m0", "float8_e8m0fnu"},
    {2, "fp16", "float16"},
    {2, "bf16", "bfloat16"},
    {4, "fp32", "float32"},
    {8, "fp64", "float64"},
    {8, "complex64", "complex64"},
    {16, "complex128", "complex128"},
}};

constexpr const DTypeFacts& facts_of(DType dtype) {
  return kDTypes[static_cast<std::size_t>(dtype)];
}
constexpr std::int64_t size_of(DType dtype) { return facts_of(dtype).size; }
constexpr std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

// By the name that follows "torch.", such as "bfloat16".
constexpr std::optional<DType> torch_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].in_torch == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

constexpr bool is_complex(DType dtype) { return dtype >= DType::Complex64; }
constexpr bool is_differentiable(DType dtype) { return dtype >= DType::Float8E4M3; }
constexpr bool is_floating(DType dtype) { return is_differentiable(dtype) && !is_complex(dtype); }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

constexpr DType real_of(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
constexpr DType complex_of(DType dtype) {
  return real_of(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

constexpr DType promote(DType a, DType b) {
  const DType low = a < b ? a : b;
  const DType high = a < b ? b : a;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  return low == DType::Float64 && is_complex(high) ? DType::Complex128 : high;
}

}  // namespace dryfit
