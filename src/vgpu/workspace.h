#pragma once

// Scratch memory whose size NVIDIA's libraries choose on a real card. Each is estimated as a range,
// and noted for run/workspaces.cpp, which judges the job at both ends.

#include <cstddef>
#include <cstdint>

namespace dryfit::vgpu {

struct Workspace {
  const char* library = "";
  std::int64_t low = 0;
  std::int64_t typical = 0;
  std::int64_t high = 0;
};

// Tells a caller that is about to allocate it the typical size, which is returned.
std::size_t ask_for(const Workspace& workspace);
// For one that the caller has just allocated, at the typical size.
void note_allocated(const Workspace& workspace);
// For one that a kernel would be using now, though its caller was told to allocate none.
void note_unallocated(const Workspace& workspace);

// The size of an element of a cudaDataType.
std::int64_t element_bytes(int type);

}  // namespace dryfit::vgpu
