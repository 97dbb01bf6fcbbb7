#pragma once

// Files and the environment.

#include <filesystem>
#include <optional>
#include <string>

#include "core/bytes.h"

namespace dryfit {

// Empty where it is not set.
std::string environment_variable(const char* name);

// A file's text, cut soon after `limit` bytes so that a huge or endless one costs nothing.
// Nothing where it cannot be read, and errno says why.
std::optional<std::string> read_start(const std::filesystem::path& path, Bytes limit);

// These throw Error, which names the `flag` that gave the path.
// A file that has something in it is replaced only with `force`.
void check_output(const std::filesystem::path& path, std::string_view flag, bool force);
void save_file(const std::filesystem::path& path, std::string_view text, std::string_view flag,
               std::optional<std::filesystem::perms> mode = {});

}  // namespace dryfit
