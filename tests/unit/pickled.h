#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

namespace dryfit {

inline std::string little_endian(std::uint64_t number, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

// The opcodes that push `value`, which holds no floats or booleans.
inline std::string pickled_value(const nlohmann::json& value) {
  if (value.is_null()) return "N";
  if (value.is_number()) return "\x8a\x08" + little_endian(value.get<std::int64_t>(), 8);
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    return "X" + little_endian(text.size(), 4) + text;
  }
  std::string bytes = value.is_array() ? "](" : "}(";
  for (const auto& item : value.items()) {
    if (value.is_object()) bytes += pickled_value(item.key());
    bytes += pickled_value(item.value());
  }
  return bytes + (value.is_array() ? "e" : "u");
}

inline std::string pickled(const nlohmann::json& value) {
  return "\x80\x02" + pickled_value(value) + ".";
}

}  // namespace dryfit
