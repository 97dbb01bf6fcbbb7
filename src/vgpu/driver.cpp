// The driver, which is opened by name, for expandable segments, NVRTC, Triton and cuda-python.

#include <cstdio>

#include "card.h"
#include "stubs.h"

using namespace dryfit::vgpu;

constexpr std::uintptr_t kContext = 0x100;

ANSWERS(cuDriverGetVersion, int, kCudaVersion)
ANSWERS(cuDeviceGetCount, int, visible_devices())
ANSWERS(cuCtxGetDevice, int, current_device())
ANSWERS(cuCtxGetCurrent, std::uintptr_t, kContext)
ANSWERS(cuDevicePrimaryCtxRetain, std::uintptr_t, kContext)
ANSWERS(cuCtxGetLimit, std::size_t, 0)
ANSWERS(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
ANSWERS(cuOccupancyMaxActiveClusters, int, 1)
ANSWERS(cuCtxPopCurrent_v2, std::uintptr_t, kContext)
ANSWERS(cuDeviceTotalMem_v2, std::size_t, card().capacity)
ANSWERS(cuDeviceCanAccessPeer, int, 0)
ANSWERS_SECOND(cuGetErrorName, const char*, "CUDA_ERROR_NOT_SUPPORTED")
ANSWERS_SECOND(cuGetErrorString, const char*, "not available on dryfit's virtual GPU")
CREATES(cuModuleLoad)
CREATES(cuModuleLoadData)
CREATES(cuModuleLoadDataEx)
CREATES(cuModuleGetFunction)
CREATES(cuLibraryLoadData)
CREATES(cuLibraryGetKernel)
CREATES(cuLibraryGetModule)
CREATES(cuKernelGetFunction)
SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuKernelSetAttribute)
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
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

DRYFIT_EXPORT int cuDeviceGet(int* out, int device) { return answer(out, device); }
DRYFIT_EXPORT int cuDeviceGetName(char* out, int room) {
  std::snprintf(out, room, "%s", card().name);
  return kSuccess;
}
DRYFIT_EXPORT int cuDeviceComputeCapability(int* major, int* minor) {
  answer(major, card_attribute(device_attr::ComputeCapabilityMajor));
  return answer(minor, card_attribute(device_attr::ComputeCapabilityMinor));
}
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
