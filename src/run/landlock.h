#pragma once

// The guard's second line: for whatever goes round libc, the kernel itself refuses the write.

#include <filesystem>

namespace dryfit {

// Linux 5.13 or later, unless it was built or booted without.
bool has_landlock();

// From now on this process and its descendants can write only below `folder`, to shared memory and
// to terminals. False, with errno set, if that fails.
bool confine(const std::filesystem::path& folder);

}  // namespace dryfit
