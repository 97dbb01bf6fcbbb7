#include "core/system.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {

namespace fs = std::filesystem;

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::optional<std::string> read_start(const fs::path& path, Bytes limit) {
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

void check_output(const fs::path& path, std::string_view flag, bool force) {
  std::error_code ignored;
  const fs::path place =
      fs::exists(path, ignored) ? path : fs::absolute(path, ignored).parent_path();
  if (path.empty() || fs::is_directory(path, ignored) || access(place.c_str(), W_OK) != 0)
    throw Error("{} cannot write '{}'. Name a file in a folder that exists.", flag,
                printable(path.string()));
  if (!force && fs::is_regular_file(path, ignored) && !fs::is_empty(path, ignored))
    throw Error("{} would replace {}. Give another name, or add --force.", flag,
                printable(path.string()));
}

void save_file(const fs::path& path, std::string_view text, std::string_view flag,
               std::optional<fs::perms> mode) {
  std::ofstream file(path, std::ios::binary);
  // While it is still empty, since the text may be for its owner alone.
  if (std::error_code ignored; file && mode && fs::is_regular_file(path, ignored))
    fs::permissions(path, *mode, ignored);
  if (!(file << text << std::flush))
    throw Error("cannot write {}: {}. Check {}.", printable(path.string()), std::strerror(errno),
                flag);
}

}  // namespace dryfit
