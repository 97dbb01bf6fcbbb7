#include "workspace.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>

#include "card.h"
#include "stubs.h"

extern "C" std::atomic<std::int64_t> dryfit_allocations_on[];

namespace dryfit::vgpu {
namespace {

void note_workspace(const char* when, const Workspace& workspace) {
  if (workspace.high == 0) return;
  const int device = current_device();
  std::array<char, 192> row{};
  std::snprintf(row.data(), row.size(), "%d %d %" PRId64 " %s %s %" PRId64 " %" PRId64 " %" PRId64,
                getpid(), device, dryfit_allocations_on[device].load(), when, workspace.library,
                workspace.low, workspace.typical, workspace.high);
  note("workspace", row.data());
}

}  // namespace

std::size_t ask_for(const Workspace& workspace) {
  note_workspace("next", workspace);
  return workspace.typical;
}
void note_allocated(const Workspace& workspace) { note_workspace("last", workspace); }
void note_unallocated(const Workspace& workspace) { note_workspace("now", workspace); }

std::int64_t element_bytes(int type) {
  switch (type) {
    case data_type::R_16F:
    case data_type::R_16BF:
      return 2;
    case data_type::R_64F:
    case data_type::C_32F:
      return 8;
    case data_type::C_64F:
      return 16;
    default:
      return 4;
  }
}

}  // namespace dryfit::vgpu
