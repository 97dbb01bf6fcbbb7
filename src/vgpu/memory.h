#pragma once

#include <cstddef>

namespace dryfit::vgpu {

// Ordinary host memory that counts towards the host's peak. Null if there are no addresses left.
void* allocate_pageable(std::size_t bytes);
// False for a pointer from elsewhere.
bool release_pageable(void* pointer);

}  // namespace dryfit::vgpu
