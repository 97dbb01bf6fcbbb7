// The CUDA runtime's calls that do not manage memory.

#include <dlfcn.h>

#include "card.h"
#include "stubs.h"

using namespace dryfit::vgpu;

namespace {

thread_local int current_device = 0;

int missing_driver_call() { return not_emulated("a driver call from cudaGetDriverEntryPoint"); }

}  // namespace

ANSWERS(cudaGetDeviceCount, int, visible_devices())
ANSWERS(cudaGetDevice, int, current_device)
ANSWERS(cudaDeviceCanAccessPeer, int, 0)
ANSWERS(cudaDriverGetVersion, int, kCudaVersion)
ANSWERS(cudaEventElapsedTime, float, 1)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)
ANSWERS(cudaGetSymbolAddress, std::uintptr_t, new_handle())
ANSWERS_SECOND(cudaStreamIsCapturing, int, 0)
ANSWERS_SECOND(cudaStreamGetCaptureInfo, int, 0)
ANSWERS_SECOND(cudaStreamGetCaptureInfo_v2, int, 0)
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
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaHostRegister)
SUCCEEDS(cudaHostUnregister)
SUCCEEDS(cudaMemPrefetchAsync)
SUCCEEDS(cudaMemcpyToSymbol)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
NOT_EMULATED(cudaStreamBeginCapture)
NOT_EMULATED(cudaMallocAsync)

DRYFIT_EXPORT int cudaSetDevice(int device) {
  constexpr int kInvalidDevice = 101;
  if (device >= visible_devices()) return kInvalidDevice;
  return answer(&current_device, device);
}
DRYFIT_EXPORT int cudaLaunchHostFunc(void* /*stream*/, void (*function)(void*), void* argument) {
  function(argument);
  return kSuccess;
}
// CUDA 12 gave its layout this name, and CUDA 13 took the plain one back for another.
DRYFIT_EXPORT int cudaGetDeviceProperties_v2(void* properties) {
  describe_card(properties, kCuda12Layout);
  return kSuccess;
}

DRYFIT_EXPORT int cudaGetDeviceProperties(void* properties) {
  describe_card(properties, kCuda13Layout);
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

// PyTorch asks for its whole table of driver calls at once, so one that is missing here must fail
// when it is called, not when it is looked up.
DRYFIT_EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned,
                                                   unsigned long long, int* status) {
  static void* const kSelf = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* found = dlsym(kSelf, name);
  *out = found != nullptr ? found : reinterpret_cast<void*>(&missing_driver_call);
  return answer(status, 0);
}

DRYFIT_EXPORT int cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long flags,
                                          int* status) {
  return cudaGetDriverEntryPointByVersion(name, out, kCudaVersion, flags, status);
}
