// The driver and NVML, which are opened by name.

#include "card.h"
#include "stubs.h"

using namespace dryfit::vgpu;

constexpr std::uintptr_t kContext = 0x100;

// The driver, for expandable segments, NVRTC and Triton.
ANSWERS(cuDriverGetVersion, int, kCudaVersion)
ANSWERS(cuDeviceGet, int, 0)
ANSWERS(cuDeviceGetCount, int, visible_devices())
ANSWERS(cuCtxGetDevice, int, 0)
ANSWERS(cuCtxGetCurrent, std::uintptr_t, kContext)
ANSWERS(cuDevicePrimaryCtxRetain, std::uintptr_t, kContext)
ANSWERS(cuCtxGetLimit, std::size_t, 0)
ANSWERS(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
ANSWERS(cuOccupancyMaxActiveClusters, int, 1)
ANSWERS_SECOND(cuStreamIsCapturing, int, 0)
ANSWERS_SECOND(cuGetErrorString, const char*, "not available on dryfit's virtual GPU")
CREATES(cuModuleLoad)
CREATES(cuModuleLoadData)
CREATES(cuModuleLoadDataEx)
CREATES(cuModuleGetFunction)
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuLaunchCooperativeKernel)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuLogsRegisterCallback)
SUCCEEDS(cuLogsUnregisterCallback)
NOT_EMULATED(cuLinkCreate_v2)
NOT_EMULATED(cuLinkAddData_v2)
NOT_EMULATED(cuLinkComplete)

DRYFIT_EXPORT int cuDeviceGetAttribute(int* out, int attribute) {
  return answer(out, card_attribute(attribute));
}
DRYFIT_EXPORT int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  answer(flags, 0);
  return answer(active, 1);
}
DRYFIT_EXPORT int cuFuncGetAttribute(int* out, int attribute) {
  constexpr int kMaxThreads = 0;
  return answer(out,
                attribute == kMaxThreads ? card_attribute(device_attr::MaxThreadsPerBlock) : 0);
}
// Triton asks these only for a pointer's address on the device, and whether it has one.
DRYFIT_EXPORT int cuPointerGetAttribute(void* out, int attribute, std::uintptr_t pointer) {
  constexpr int kMemoryType = 2;
  constexpr int kDevicePointer = 3;
  constexpr int kOnDevice = 2;
  if (attribute == kDevicePointer) return answer(static_cast<std::uintptr_t*>(out), pointer);
  if (attribute == kMemoryType) return answer(static_cast<int*>(out), kOnDevice);
  return kNotSupported;
}
DRYFIT_EXPORT int cuPointerGetAttributes(unsigned count, const int* attributes, void** out,
                                         std::uintptr_t pointer) {
  for (unsigned i = 0; i < count; ++i) {
    if (const int error = cuPointerGetAttribute(out[i], attributes[i], pointer)) return error;
  }
  return kSuccess;
}

// NVML. PyTorch asserts that these exist, at start-up and on its out-of-memory path.
ANSWERS(nvmlDeviceGetCount_v2, unsigned, card().count)
ANSWERS(nvmlSystemGetCudaDriverVersion_v2, int, kCudaVersion)
ANSWERS_SECOND(nvmlDeviceGetHandleByPciBusId_v2, std::uintptr_t, kContext)
ANSWERS_SECOND(nvmlDeviceGetComputeRunningProcesses, unsigned, 0)
SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)
NOT_EMULATED(nvmlDeviceGetNvLinkRemoteDeviceType)
NOT_EMULATED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
