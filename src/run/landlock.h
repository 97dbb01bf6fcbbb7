#pragma once

// The guard's second line: for whatever goes round libc, the kernel itself refuses.

#include <filesystem>

namespace dryfit {

// Linux 5.13 or later, unless it was built or booted without.
bool has_landlock();

// From now on this process and its descendants can write only below `folder`, to shared memory and
// to terminals. From Linux 6.12 on, they can signal only each other. False, with errno set, if that
// fails.
bool confine(const std::filesystem::path& folder);

}  // namespace dryfit
