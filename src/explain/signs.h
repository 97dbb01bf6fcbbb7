#pragma once

// The phrases by which each kind of failure is known.

#include <cstdint>
#include <span>
#include <string_view>

namespace dryfit {

enum class Memory : std::uint8_t { Device, Host, SharedMemory, None };

// How a message gives its sizes.
enum class Form : std::uint8_t {
  Unsized,
  Caching,  // PyTorch's allocator, which prints the segment that it wanted
  Ascend,   // likewise, with 32 bytes more
  Async,    // the cudaMallocAsync backend
  Mps,
  Tensor,   // the exact size or shape of one tensor
  Scratch,  // a compiled graph's workspace
  Program,  // a whole compiled step
  Process,  // the kernel's or Ray's account of what was killed
};

struct Sign {
  std::string_view phrase;
  Memory memory;
  Form form;
  std::string_view
      maker;  // of the device: "NVIDIA", "AMD", "Google" or "Intel", where dryfit has its cards
  std::string_view meaning;  // what the user must know beyond which memory it was
};

// From the most telling. Where a log has several, the first here explains it.
std::span<const Sign> all_signs();

}  // namespace dryfit
