#include "card.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace dryfit::vgpu {
namespace {

// Limits from the technical specifications in the CUDA C++ Programming Guide. PyTorch sizes the
// scratch buffers of its reductions from them.
constexpr std::array<int, 3> kBlockDim = {1024, 1024, 64};
constexpr std::array<int, 3> kGridDim = {INT_MAX, 65535, 65535};
constexpr int kWarp = 32;
constexpr int kRegisters = 65536;
constexpr int kStaticSharedMemory = 48 * 1024;

bool is_datacenter() {
  const int capability = card().capability;
  return capability < 90 ? capability % 10 == 0 : capability < 110;
}

int threads_per_multiprocessor() {
  if (card().capability == 75) return 1024;
  return is_datacenter() ? 2048 : 1536;
}

int shared_memory_per_block() {
  const int capability = card().capability;
  if (capability < 80) return (capability == 70 ? 96 : capability == 75 ? 64 : 48) * 1024;
  return (!is_datacenter() ? 99 : capability == 80 ? 163 : 227) * 1024;
}

// The largest of any card with this capability. Inductor's autotuner allocates as much.
int l2_cache() {
  const int capability = card().capability;
  const int mib = capability >= 110   ? 128
                  : capability >= 100 ? 126
                  : capability == 90  ? 50
                  : capability == 89  ? 96
                  : capability == 80  ? 40
                                      : 6;
  return mib << 20;
}

const char* required(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) {
    std::fprintf(stderr, "dryfit: the virtual GPU was preloaded without %s\n", variable);
    std::abort();
  }
  return value;
}

std::size_t required_number(const char* variable) {
  return std::strtoull(required(variable), nullptr, 10);
}

template <typename T>
void put(void* structure, std::size_t offset, const T& value) {
  std::memcpy(static_cast<char*>(structure) + offset, &value, sizeof value);
}

}  // namespace

const Card& card() {
  static const Card kCard = {
      .name = strdup(required("DRYFIT_VGPU_NAME")),
      .capacity = required_number("DRYFIT_VGPU_CAPACITY"),
      .outside = required_number("DRYFIT_VGPU_OUTSIDE"),
      .capability = static_cast<int>(required_number("DRYFIT_VGPU_CAPABILITY")),
      .multiprocessors = static_cast<int>(required_number("DRYFIT_VGPU_MULTIPROCESSORS")),
  };
  return kCard;
}

int card_count() {
  static const int kCount = static_cast<int>(required_number("DRYFIT_VGPU_COUNT"));
  return kCount;
}

int visible_devices() {
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  if (listed == nullptr) return card_count();
  if (*listed == '\0' || *listed == '-') return 0;
  return std::min(card_count(),
                  1 + static_cast<int>(std::count(listed, listed + std::strlen(listed), ',')));
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

int physical_index(int device) {
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  for (int place = 0; listed != nullptr && place < device; ++place) {
    listed = std::strchr(listed, ',');
    if (listed != nullptr) ++listed;
  }
  if (listed == nullptr || *listed < '0' || *listed > '9') return device;
  return static_cast<int>(std::strtol(listed, nullptr, 10));
}

int card_attribute(int attribute) {
  using namespace device_attr;
  switch (attribute) {
    case MaxThreadsPerBlock:
      return kBlockDim[0];
    case MaxBlockDimX:
    case MaxBlockDimY:
    case MaxBlockDimZ:
      return kBlockDim[attribute - MaxBlockDimX];
    case MaxGridDimX:
    case MaxGridDimY:
    case MaxGridDimZ:
      return kGridDim[attribute - MaxGridDimX];
    case MaxSharedMemoryPerBlock:
      return kStaticSharedMemory;
    case WarpSize:
      return kWarp;
    case MaxRegistersPerBlock:
      return kRegisters;
    case MultiProcessorCount:
      return card().multiprocessors;
    case MaxThreadsPerMultiProcessor:
      return threads_per_multiprocessor();
    case L2CacheSize:
      return l2_cache();
    case ClockRate:
    case MemoryClockRate:
      return kNominalMegahertz * 1000;
    case GlobalMemoryBusWidth:
      return kNominalBusWidth;
    case ComputeCapabilityMajor:
      return card().capability / 10;
    case ComputeCapabilityMinor:
      return card().capability % 10;
    case MaxSharedMemoryPerMultiprocessor:
    case MaxSharedMemoryPerBlockOptin:
      return shared_memory_per_block();
    case UnifiedAddressing:
    case ManagedMemory:
    case ConcurrentManagedAccess:
      return 1;
    default:
      return 0;
  }
}

void describe_card(void* properties, int device, const PropLayout& layout) {
  using namespace device_prop;
  std::memset(properties, 0, layout.size);
  std::snprintf(static_cast<char*>(properties) + name, 256, "%s", card().name);
  put(properties, uuid + 15, static_cast<unsigned char>(physical_index(device)));
  put(properties, layout.pciBusID, physical_index(device));
  put(properties, totalGlobalMem, card().capacity);
  put(properties, sharedMemPerBlock, std::size_t{kStaticSharedMemory});
  put(properties, regsPerBlock, kRegisters);
  put(properties, warpSize, kWarp);
  put(properties, maxThreadsPerBlock, kBlockDim[0]);
  put(properties, maxThreadsDim, kBlockDim);
  put(properties, maxGridSize, kGridDim);
  put(properties, major, card().capability / 10);
  put(properties, minor, card().capability % 10);
  put(properties, layout.multiProcessorCount, card().multiprocessors);
  put(properties, layout.unifiedAddressing, 1);
  put(properties, layout.l2CacheSize, l2_cache());
  put(properties, layout.maxThreadsPerMultiProcessor, threads_per_multiprocessor());
  put(properties, layout.sharedMemPerMultiprocessor,
      static_cast<std::size_t>(shared_memory_per_block()));
  put(properties, layout.regsPerMultiprocessor, kRegisters);
  put(properties, layout.managedMemory, 1);
  put(properties, layout.sharedMemPerBlockOptin,
      static_cast<std::size_t>(shared_memory_per_block()));
  put(properties, layout.maxBlocksPerMultiProcessor, is_datacenter() ? 32 : 16);
}

void describe_kernel(void* attributes) {
  using namespace func_attributes;
  std::memset(attributes, 0, maxDynamicSharedSizeBytes);
  put(attributes, maxThreadsPerBlock, kBlockDim[0]);
  put(attributes, numRegs, 32);
  // The nearest architecture that PyTorch's wheels are compiled for. CUB refuses any other.
  const int compiled_for = card().capability == 89 ? 86 : std::max(card().capability, 75);
  put(attributes, ptxVersion, compiled_for);
  put(attributes, binaryVersion, compiled_for);
  put(attributes, maxDynamicSharedSizeBytes, shared_memory_per_block());
}

}  // namespace dryfit::vgpu
