// Every intercepted call that does not manage memory. Kernels never run, so most only succeed.
// A function names just the leading arguments that it reads, which the C calling conventions allow.

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstring>

#include "abi.h"
#include "card.h"

using namespace dryfit::vgpu;

namespace {

// Callers compare handles, and key workspaces by them, but never look inside.
std::uintptr_t new_handle() {
  static std::atomic<std::uintptr_t> next = 0x1000;
  return next += 0x10;
}

constexpr std::uintptr_t kContext = 0x100;

template <typename T, typename Value>
int answer(T* out, Value value) {
  if (out != nullptr) *out = static_cast<T>(value);
  return kSuccess;
}

int not_supported() { return kNotSupported; }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SUCCEEDS(name) \
  DRYFIT_EXPORT int name() { return kSuccess; }
#define UNSUPPORTED(name) \
  DRYFIT_EXPORT int name() { return kNotSupported; }
#define ANSWERS(name, Type, value) \
  DRYFIT_EXPORT int name(Type* out) { return answer(out, value); }
#define ANSWERS_SECOND(name, Type, value) \
  DRYFIT_EXPORT int name(void*, Type* out) { return answer(out, value); }
#define CREATES(name) ANSWERS(name, std::uintptr_t, new_handle())
// NOLINTEND(bugprone-macro-parentheses)

// The runtime.
ANSWERS(cudaGetDeviceCount, int, 1)
ANSWERS(cudaGetDevice, int, 0)
ANSWERS(cudaDeviceCanAccessPeer, int, 0)
ANSWERS(cudaDriverGetVersion, int, kCudaVersion)
ANSWERS(cudaEventElapsedTime, float, 1)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)
ANSWERS(cudaGetSymbolAddress, std::uintptr_t, new_handle())
ANSWERS_SECOND(cudaStreamIsCapturing, int, 0)
ANSWERS_SECOND(cudaStreamGetCaptureInfo, int, 0)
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
SUCCEEDS(cudaSetDevice)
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

DRYFIT_EXPORT int cudaGetDeviceProperties(void* properties) {
  describe_card(properties);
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
  *out = found != nullptr ? found : reinterpret_cast<void*>(&not_supported);
  return answer(status, 0);
}

// The driver, for expandable segments, NVRTC and Triton.
ANSWERS(cuDriverGetVersion, int, kCudaVersion)
ANSWERS(cuDeviceGet, int, 0)
ANSWERS(cuDeviceGetCount, int, 1)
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
UNSUPPORTED(cuLinkCreate_v2)
UNSUPPORTED(cuLinkAddData_v2)
UNSUPPORTED(cuLinkComplete)
UNSUPPORTED(cuGetExportTable)  // NVRTC crashes if it is absent, and does without if it fails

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
ANSWERS(nvmlDeviceGetCount_v2, unsigned, 1)
ANSWERS(nvmlSystemGetCudaDriverVersion_v2, int, kCudaVersion)
ANSWERS_SECOND(nvmlDeviceGetHandleByPciBusId_v2, std::uintptr_t, kContext)
ANSWERS_SECOND(nvmlDeviceGetComputeRunningProcesses, unsigned, 0)
SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)

// cuBLAS. Its workspaces come from PyTorch's allocator, so they are counted as on a real card.
ANSWERS_SECOND(cublasGetMathMode, int, 0)
ANSWERS_SECOND(cublasGetPointerMode_v2, int, 0)
CREATES(cublasCreate_v2)
CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasDotEx)
SUCCEEDS(cublasSdot_v2)
SUCCEEDS(cublasDdot_v2)
SUCCEEDS(cublasSgemv_v2)
SUCCEEDS(cublasDgemv_v2)
SUCCEEDS(cublasSgemm_v2)
SUCCEEDS(cublasDgemm_v2)
SUCCEEDS(cublasSgemmEx)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasSgemmStridedBatched)
SUCCEEDS(cublasDgemmStridedBatched)
SUCCEEDS(cublasGemmStridedBatchedEx)
SUCCEEDS(cublasLtMatmul)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

DRYFIT_EXPORT int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*,
                                                 int, void*, int* found) {
  return answer(found, 1);
}

// cuDNN's backend, which runs attention on Hopper and Blackwell. It offers one engine, with no
// workspace: the real size is known only to the library on a real card.
CREATES(cudnnCreate)
ANSWERS_SECOND(cudnnBackendCreateDescriptor, std::uintptr_t, new_handle())
ANSWERS_SECOND(cudnnGetStream, std::uintptr_t, 0)
SUCCEEDS(cudnnDestroy)
SUCCEEDS(cudnnSetStream)
SUCCEEDS(cudnnBackendDestroyDescriptor)
SUCCEEDS(cudnnBackendSetAttribute)
SUCCEEDS(cudnnBackendFinalize)
SUCCEEDS(cudnnBackendExecute)

DRYFIT_EXPORT int cudnnBackendGetAttribute(void*, int attribute, int type, std::int64_t room,
                                           std::int64_t* count, void* out) {
  constexpr int kHeuristicResults = 202;
  constexpr int kEngineCount = 802;
  constexpr int kInt64 = 3;
  constexpr int kInt32 = 23;
  constexpr int kDescriptor = 15;
  if (room > 0 && type == kInt32) answer(static_cast<int*>(out), 0);
  if (room > 0 && type == kInt64) {
    answer(static_cast<std::int64_t*>(out), attribute == kEngineCount);
  }
  const bool scalar = type == kInt32 || type == kInt64 || (type == kDescriptor && room == 1);
  return answer(count, scalar || attribute == kHeuristicResults);
}
