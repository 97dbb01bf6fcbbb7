// In place of run/linux, where the virtual GPU is not built.

#include "core/error.h"
#include "run/landlock.h"
#include "run/process.h"

namespace dryfit {
namespace {

[[noreturn]] void refuse() {
  throw Error(
      "this build has no virtual GPU, which needs Linux. Use `dryfit plan`, or a Linux container.");
}

}  // namespace

std::filesystem::path program_folder() { refuse(); }
Ending supervise(const Launch& /*launch*/) { refuse(); }
bool has_landlock() { return false; }

}  // namespace dryfit
