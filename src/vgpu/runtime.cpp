// The CUDA runtime's calls that do not manage memory.

#include <cstdio>

#include "card.h"
#include "stubs.h"

using namespace dryfit::vgpu;

constexpr int kInvalidDevice = 101;

ANSWERS(cudaGetDeviceCount, int, visible_devices())
ANSWERS(cudaGetDevice, int, current_device())
ANSWERS(cudaDeviceCanAccessPeer, int, 0)
ANSWERS(cudaDriverGetVersion, int, kCudaVersion)
ANSWERS(cudaEventElapsedTime, float, 1)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)
ANSWERS(cudaGetSymbolAddress, std::uintptr_t, new_handle())
ANSWERS_SECOND(cudaStreamGetPriority, int, 0)
CREATES(cudaStreamCreate)
CREATES(cudaStreamCreateWithFlags)
CREATES(cudaStreamCreateWithPriority)
CREATES(cudaEventCreate)
CREATES(cudaEventCreateWithFlags)
CREATES(__cudaGetKernel)
SUCCEEDS(__cudaLaunchKernel)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)
SUCCEEDS(cudaLaunchKernel)
SUCCEEDS(cudaLaunchKernelExC)
SUCCEEDS(cudaLaunchCooperativeKernel)
SUCCEEDS(cudaDeviceEnablePeerAccess)
SUCCEEDS(cudaFuncSetCacheConfig)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaHostRegister)
SUCCEEDS(cudaHostUnregister)
SUCCEEDS(cudaMemPrefetchAsync)
SUCCEEDS(cudaMemcpyToSymbol)
SUCCEEDS(cudaMemcpy2DAsync)  // MAGMA's, of matrices that were never computed

// NVIDIA's runtime would ask the driver for these.
DRYFIT_EXPORT const char* cudaGetErrorName(int error) {
  if (error == kOutOfMemory) return "cudaErrorMemoryAllocation";
  return error == kInvalidDevice ? "cudaErrorInvalidDevice" : "cudaErrorNotSupported";
}
DRYFIT_EXPORT const char* cudaGetErrorString(int error) {
  if (error == kOutOfMemory) return "out of memory";
  if (error == kInvalidDevice) return "invalid device ordinal";
  return error == kSuccess ? "no error" : "not available on dryfit's virtual GPU";
}
DRYFIT_EXPORT int cudaSetDevice(int device) {
  if (device >= visible_devices()) return kInvalidDevice;
  return answer(&current_device(), device);
}
DRYFIT_EXPORT int cudaLaunchHostFunc(void* /*stream*/, void (*function)(void*), void* argument) {
  function(argument);
  return kSuccess;
}
DRYFIT_EXPORT int cudaStreamAddCallback(void* stream, void (*function)(void*, int, void*),
                                        void* argument) {
  function(stream, kSuccess, argument);
  return kSuccess;
}
DRYFIT_EXPORT int cudaDeviceGetPCIBusId(char* out, int room, int device) {
  std::snprintf(out, room, "0000:%02X:00.0", physical_index(device));
  return kSuccess;
}
// CUDA 12 gave its layout this name, and CUDA 13 took the plain one back for another.
DRYFIT_EXPORT int cudaGetDeviceProperties_v2(void* properties, int device) {
  describe_card(properties, device, kCuda12Layout);
  return kSuccess;
}

DRYFIT_EXPORT int cudaGetDeviceProperties(void* properties, int device) {
  describe_card(properties, device, kCuda13Layout);
  return kSuccess;
}
DRYFIT_EXPORT int cudaFuncGetAttributes(void* attributes) {
  describe_kernel(attributes);
  return kSuccess;
}
DRYFIT_EXPORT int cudaDeviceGetAttribute(int* out, int attribute) {
  return answer(out, card_attribute(attribute));
}
DRYFIT_EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  answer(least, 0);
  return answer(greatest, -5);
}

DRYFIT_EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned,
                                                   unsigned long long, int* status) {
  *out = driver_call(name);
  return answer(status, 0);
}

DRYFIT_EXPORT int cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long flags,
                                          int* status) {
  return cudaGetDriverEntryPointByVersion(name, out, kCudaVersion, flags, status);
}
