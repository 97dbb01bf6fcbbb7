#include "store/packages.h"

#include "store/child.h"

namespace dryfit::store {

std::optional<std::filesystem::path> installed_packages() {
  for (const std::filesystem::path& own : own_folders()) {
    // A library may be a level deeper than the program, as in lib/x86_64-linux-gnu.
    for (const char* support :
         {"runtime", DRYFIT_INSTALLED_RUNTIME, "../" DRYFIT_INSTALLED_RUNTIME}) {
      const std::filesystem::path folder = (own / support / "python").lexically_normal();
      std::error_code ignored;
      if (std::filesystem::exists(folder / "dryfit/installed.py", ignored)) return folder;
    }
  }
  return std::nullopt;
}

}  // namespace dryfit::store
