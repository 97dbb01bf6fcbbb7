#pragma once

#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "core/bytes.h"

namespace dryfit {

// A file's text, cut soon after `limit` bytes so that a huge or endless one costs nothing.
// Nothing where it cannot be read, and errno says why.
inline std::optional<std::string> read_start(const std::filesystem::path& path, Bytes limit) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 16 * kKiB> block{};
  while (file && std::ssize(text) <= limit) {
    file.read(block.data(), block.size());
    text.append(block.data(), file.gcount());
  }
  if (!file.is_open() || file.bad()) return std::nullopt;
  return text;
}

}  // namespace dryfit
