// cuBLAS, cuDNN and NVIDIA's other libraries.

#include "stubs.h"

using namespace dryfit::vgpu;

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
CREATES(cublasLtMatrixTransformDescCreate)
SUCCEEDS(cublasLtMatrixTransformDescDestroy)
SUCCEEDS(cublasLtMatrixTransform)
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

// cuDNN's backend, which runs convolutions, and attention on Hopper and Blackwell. It offers one
// engine, with no workspace: the real size is known only to the library on a real card.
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

// Batch norm is the one layer that PyTorch still runs through cuDNN's older interface.
CREATES(cudnnCreateTensorDescriptor)
SUCCEEDS(cudnnSetTensorNdDescriptor)
SUCCEEDS(cudnnDestroyTensorDescriptor)
SUCCEEDS(cudnnBatchNormalizationForwardInference)
SUCCEEDS(cudnnBatchNormalizationForwardTrainingEx)
SUCCEEDS(cudnnBatchNormalizationBackwardEx)

using Arg = std::uintptr_t;
DRYFIT_EXPORT int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Arg, Arg, Arg, Arg, Arg,
                                                                       std::size_t* out) {
  return answer(out, 0);
}
DRYFIT_EXPORT int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Arg, Arg, Arg, Arg, Arg,
                                                                           Arg, Arg, Arg,
                                                                           std::size_t* out) {
  return answer(out, 0);
}
DRYFIT_EXPORT int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Arg, Arg, Arg, Arg, Arg, Arg,
                                                                    Arg, Arg, Arg, Arg,
                                                                    std::size_t* out) {
  return answer(out, 0);
}

// Their buffers hold a layer's activations, and only the real library knows how large they are.
NOT_EMULATED(cudnnCreateRNNDescriptor)
NOT_EMULATED(cudnnCreateCTCLossDescriptor)

// It reaches the driver in a way that not_emulated.cpp does not see.
NOT_EMULATED(cufftCreate)

// PyTorch's profiler runs, and records no kernels.
ANSWERS(cuptiGetVersion, std::uint32_t, kCudaVersion)
CREATES(cuptiSubscribe)
SUCCEEDS(cuptiUnsubscribe)
SUCCEEDS(cuptiFinalize)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiActivityEnable)
SUCCEEDS(cuptiActivityDisable)
SUCCEEDS(cuptiActivityEnableCudaEventDeviceTimestamps)
SUCCEEDS(cuptiActivityEnableDriverApi)
SUCCEEDS(cuptiActivityEnableRuntimeApi)
SUCCEEDS(cuptiActivityFlushAll)
SUCCEEDS(cuptiActivityPopExternalCorrelationId)
SUCCEEDS(cuptiActivityPushExternalCorrelationId)
SUCCEEDS(cuptiActivityRegisterCallbacks)
SUCCEEDS(cuptiActivityRegisterTimestampCallback)
SUCCEEDS(cuptiActivitySetAttribute)
