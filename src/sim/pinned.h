#pragma once

#include <bit>
#include <cstdint>

#include "core/bytes.h"

namespace dryfit::sim {

// The host's RAM that a pinned tensor takes. PyTorch's CachingHostAllocator rounds each block up to
// a power of two, never splits one, and keeps it for a tensor of the same class when it is freed.
inline Bytes pinned_size(Bytes bytes) {
  return bytes == 0 ? 0 : static_cast<Bytes>(std::bit_ceil(static_cast<std::uint64_t>(bytes)));
}

inline Bytes size_on_host(Bytes bytes, bool pinned) { return pinned ? pinned_size(bytes) : bytes; }

}  // namespace dryfit::sim
