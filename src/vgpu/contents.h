#pragma once

// What each block of PyTorch's allocator holds. Python computes the values (dryfit/values/), and
// copies carry them along. A block with no values is all zeros, and takes no RAM.

#include <cstddef>

namespace dryfit::vgpu {

// From the surest to the least sure.
enum class Contents : int {
  True,
  Assumed,  // by a policy that the report states, such as balanced routing
  Guessed,  // valid, but made up
  Absent,   // never computed
  Unwritten,
};

void begin_block(void* block, std::size_t bytes);
void end_block(void* block);

// Memory outside PyTorch's blocks is true: it is the host's, or a library's own.
bool has_values(const void* pointer);

// In any direction. Large copies are skipped, unless a block's values are in them.
void copy_contents(void* to, const void* from, std::size_t bytes);
void fill_contents(void* to, int value, std::size_t bytes);

}  // namespace dryfit::vgpu
