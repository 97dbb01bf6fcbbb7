// NVML, which PyTorch and pynvml open by name. It numbers the machine's cards, visible or not.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "card.h"
#include "handles.h"

using namespace dryfit::vgpu;

extern "C" int cudaMemGetInfo(std::size_t* free, std::size_t* total);

namespace {

constexpr int kInvalidArgument = 2;
constexpr int kNoSuchFeature = 3;  // NVML_ERROR_NOT_SUPPORTED, which callers expect of some cards
constexpr Handle kFirstCard = 0x100;

int index_of(Handle device) { return static_cast<int>(device - kFirstCard); }

int find_card(unsigned long index, Handle* out) {
  return std::cmp_less(index, card_count()) ? answer(out, kFirstCard + index) : kInvalidArgument;
}

int copy_text(char* out, unsigned room, const char* text) {
  std::snprintf(out, room, "%s", text);
  return kSuccess;
}

std::size_t free_on(Handle device) {
  std::size_t free = card().capacity;
  std::size_t total = 0;
  for (int visible = 0; visible < visible_devices(); ++visible) {
    if (physical_index(visible) != index_of(device)) continue;
    const int current = std::exchange(current_device(), visible);
    cudaMemGetInfo(&free, &total);
    current_device() = current;
  }
  return free;
}

// The layouts of nvmlMemory_t, nvmlMemory_v2_t and nvmlUtilization_t.
struct Memory {
  std::uint64_t total, free, used;
};
struct MemoryV2 {
  unsigned version;
  std::uint64_t total, reserved, free, used;
};
struct Utilization {
  unsigned gpu, memory;
};

}  // namespace

#define LACKS(name) \
  DRYFIT_EXPORT int name() { return kNoSuchFeature; }

SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlInitWithFlags)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)
ANSWERS(nvmlDeviceGetCount_v2, unsigned, card_count())
ANSWERS(nvmlSystemGetCudaDriverVersion, int, kCudaVersion)
ANSWERS(nvmlSystemGetCudaDriverVersion_v2, int, kCudaVersion)
ANSWERS_SECOND(nvmlDeviceGetComputeRunningProcesses, unsigned, 0)
ANSWERS_SECOND(nvmlDeviceGetComputeRunningProcesses_v2, unsigned, 0)
ANSWERS_SECOND(nvmlDeviceGetComputeRunningProcesses_v3, unsigned, 0)
ANSWERS_SECOND(nvmlDeviceGetGraphicsRunningProcesses_v3, unsigned, 0)
ANSWERS_SECOND(nvmlDeviceGetPowerUsage, unsigned, 0)
ANSWERS_SECOND(nvmlDeviceGetUtilizationRates, Utilization, Utilization())
LACKS(nvmlDeviceGetMigMode)
LACKS(nvmlDeviceGetVirtualizationMode)
LACKS(nvmlDeviceGetNumaNodeId)
LACKS(nvmlDeviceGetCpuAffinity)
LACKS(nvmlDeviceGetMemoryAffinity)
LACKS(nvmlDeviceGetEnforcedPowerLimit)
LACKS(nvmlDeviceGetP2PStatus)
LACKS(nvmlDeviceGetNvLinkState)
LACKS(nvmlDeviceGetNvLinkRemoteDeviceType)
LACKS(nvmlDeviceGetNvLinkRemotePciInfo_v2)

DRYFIT_EXPORT const char* nvmlErrorString() { return "not available on dryfit's virtual GPU"; }

// The driver's branch that came with kCudaVersion.
DRYFIT_EXPORT int nvmlSystemGetDriverVersion(char* out, unsigned room) {
  return copy_text(out, room, "595.0");
}

DRYFIT_EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* out) {
  return find_card(index, out);
}
// A card's index is its bus, as in "0000:01:00.0", and the end of its UUID.
DRYFIT_EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Handle* out) {
  const char* bus = std::strchr(id, ':');
  return bus != nullptr ? find_card(std::strtoul(bus + 1, nullptr, 16), out) : kInvalidArgument;
}
DRYFIT_EXPORT int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* out) {
  const char* end = std::strrchr(uuid, '-');
  return end != nullptr ? find_card(std::strtoul(end + 1, nullptr, 16), out) : kInvalidArgument;
}
DRYFIT_EXPORT int nvmlDeviceGetUUID(Handle device, char* out, unsigned room) {
  std::snprintf(out, room, "GPU-00000000-0000-0000-0000-%012x", index_of(device));
  return kSuccess;
}
DRYFIT_EXPORT int nvmlDeviceGetIndex(Handle device, unsigned* out) {
  return answer(out, index_of(device));
}
DRYFIT_EXPORT int nvmlDeviceGetName(Unread, char* out, unsigned room) {
  return copy_text(out, room, card().name);
}
DRYFIT_EXPORT int nvmlDeviceGetCudaComputeCapability(Unread, int* major, int* minor) {
  answer(major, card_attribute(device_attr::ComputeCapabilityMajor));
  return answer(minor, card_attribute(device_attr::ComputeCapabilityMinor));
}
DRYFIT_EXPORT int nvmlDeviceGetMemoryInfo(Handle device, Memory* out) {
  const std::size_t free = free_on(device);
  return answer(out, Memory{card().capacity, free, card().capacity - free});
}
DRYFIT_EXPORT int nvmlDeviceGetMemoryInfo_v2(Handle device, MemoryV2* out) {
  const std::size_t free = free_on(device);
  return answer(out, MemoryV2{out->version, card().capacity, 0, free, card().capacity - free});
}
DRYFIT_EXPORT int nvmlDeviceGetTemperature(Unread, Unread, unsigned* out) { return answer(out, 0); }
DRYFIT_EXPORT int nvmlDeviceGetClockInfo(Unread, Unread, unsigned* out) {
  return answer(out, kNominalMegahertz);
}
DRYFIT_EXPORT int nvmlDeviceGetMaxClockInfo(Unread, Unread, unsigned* out) {
  return answer(out, kNominalMegahertz);
}
