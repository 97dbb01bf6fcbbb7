// Three functions of PyTorch's libc10, replaced under their C++ names. They have kept their
// signatures through every release that is supported, and tests of the oldest and newest use them.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "contents.h"
#include "memory.h"
#include "stubs.h"

#define REPORT_MEMORY "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define ALLOC_CPU "_ZN3c109alloc_cpuEm"
#define FREE_CPU "_ZN3c108free_cpuEPv"

using namespace dryfit::vgpu;

extern "C" {
// Python reads this around each operator, to tell which of a snapshot's allocations it made.
__attribute__((visibility("default"))) std::atomic<std::int64_t> dryfit_allocations = 0;
__attribute__((visibility("default"))) std::atomic<std::int64_t>
    dryfit_allocations_on[INT8_MAX + 1];
// Set by the Python half of `dryfit run`.
__attribute__((visibility("default"))) int dryfit_observed = 0;
}

namespace {

constexpr std::size_t kSmallestHollowTensor = std::size_t{1} << 20;

struct TorchDevice {
  static constexpr std::int8_t kCuda = 1;
  std::int8_t type;
  std::int8_t index;
};

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

DRYFIT_EXPORT void report_memory(void*, std::int64_t, std::size_t, std::size_t,
                                 TorchDevice) asm(REPORT_MEMORY);
DRYFIT_EXPORT void* alloc_cpu(std::size_t) asm(ALLOC_CPU);
DRYFIT_EXPORT void free_cpu(void*) asm(FREE_CPU);

// The CUDA allocator calls this for each block that it hands out or takes back.
void report_memory(void* block, std::int64_t change, std::size_t allocated, std::size_t reserved,
                   TorchDevice device) {
  static auto* const kOriginal = original<decltype(report_memory)>(REPORT_MEMORY);
  if (device.type == TorchDevice::kCuda && change < 0) end_block(block);
  if (device.type == TorchDevice::kCuda && change > 0) {
    begin_block(block, change);
    ++dryfit_allocations;
    ++dryfit_allocations_on[static_cast<std::uint8_t>(device.index)];
    // Nothing would stop such a script, and there would be nothing to report.
    if (dryfit_observed == 0 && std::getenv("DRYFIT_VGPU_NOTES") != nullptr) {
      note("unobserved", "");
      _exit(1);
    }
  }
  kOriginal(block, change, allocated, reserved, device);
}

// Large host tensors are counted, and like device memory take no RAM until they are written.
void* alloc_cpu(std::size_t bytes) {
  static auto* const kOriginal = original<decltype(alloc_cpu)>(ALLOC_CPU);
  void* pointer = bytes >= kSmallestHollowTensor ? allocate_pageable(bytes) : nullptr;
  return pointer != nullptr ? pointer : kOriginal(bytes);
}

void free_cpu(void* pointer) {
  static auto* const kOriginal = original<decltype(free_cpu)>(FREE_CPU);
  if (!release_pageable(pointer)) kOriginal(pointer);
}
