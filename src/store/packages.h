#pragma once

#include <filesystem>
#include <optional>

namespace dryfit::store {

// The folder that holds the Python half: beside a built program, or under the prefix of an
// installed program or library.
std::optional<std::filesystem::path> installed_packages();

}  // namespace dryfit::store
