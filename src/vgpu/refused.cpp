// Calls that end a dry run with their name. Where a feature starts with one call, only that is
// here.

#include "stubs.h"

using namespace dryfit::vgpu;

// The stream-ordered allocator (backend:cudaMallocAsync) places memory in ways of the driver's own.
NOT_EMULATED(cudaMallocAsync)
NOT_EMULATED(cudaFreeAsync)
NOT_EMULATED(cudaDeviceGetDefaultMemPool)
NOT_EMULATED(cudaMemPoolGetAttribute)
NOT_EMULATED(cudaMemPoolSetAccess)
NOT_EMULATED(cudaMemPoolSetAttribute)
NOT_EMULATED(cudaMemPoolTrimTo)
NOT_EMULATED(cudaDeviceGetGraphMemAttribute)
NOT_EMULATED(cudaDeviceSetGraphMemAttribute)

// Device memory belongs to one process.
NOT_EMULATED(cudaIpcGetMemHandle)
NOT_EMULATED(cudaIpcOpenMemHandle)
NOT_EMULATED(cudaIpcCloseMemHandle)
NOT_EMULATED(cudaIpcGetEventHandle)
NOT_EMULATED(cudaIpcOpenEventHandle)

// A graph has no nodes to branch on or to walk.
NOT_EMULATED(cudaGraphAddNode)
NOT_EMULATED(cudaGraphConditionalHandleCreate)
NOT_EMULATED(cudaStreamBeginCaptureToGraph)
NOT_EMULATED(cudaGraphNodeGetDependencies)
NOT_EMULATED(cudaGraphNodeGetType)
NOT_EMULATED(cudaGraphAddEmptyNode)

// Device code that is linked or loaded through these may hold variables that are read back.
NOT_EMULATED(cuLinkCreate_v2)
NOT_EMULATED(cuLinkAddData_v2)
NOT_EMULATED(cuLinkComplete)
NOT_EMULATED(cudaLibraryLoadData)
NOT_EMULATED(cudaLibraryLoadFromFile)

// Convolutions and pooling before cuDNN's backend, as with TORCH_CUDNN_V8_API_DISABLED.
NOT_EMULATED(cudnnCreateConvolutionDescriptor)
NOT_EMULATED(cudnnCreateFilterDescriptor)
NOT_EMULATED(cudnnCreateActivationDescriptor)
NOT_EMULATED(cudnnCreatePoolingDescriptor)

// The size of a sum or a product of sparse matrices depends on their values.
NOT_EMULATED(cusparseSpGEMM_createDescr)
NOT_EMULATED(cusparseScsrgeam2_bufferSizeExt)
NOT_EMULATED(cusparseDcsrgeam2_bufferSizeExt)
NOT_EMULATED(cusparseCcsrgeam2_bufferSizeExt)
NOT_EMULATED(cusparseZcsrgeam2_bufferSizeExt)

// Sparse triangular solves, block-sparse products and 2:4 sparsity have no estimates here.
NOT_EMULATED(cusparseSpSM_createDescr)
NOT_EMULATED(cusparseSpSV_createDescr)
NOT_EMULATED(cusparseCreateBsrsm2Info)
NOT_EMULATED(cusparseCreateBsrsv2Info)
NOT_EMULATED(cusparseSbsrmm)
NOT_EMULATED(cusparseDbsrmm)
NOT_EMULATED(cusparseCbsrmm)
NOT_EMULATED(cusparseZbsrmm)
NOT_EMULATED(cusparseSbsrmv)
NOT_EMULATED(cusparseDbsrmv)
NOT_EMULATED(cusparseCbsrmv)
NOT_EMULATED(cusparseZbsrmv)
NOT_EMULATED(cusparseLtInit)

// These keep device memory of their own, outside PyTorch.
NOT_EMULATED(nvjpegCreateEx)
NOT_EMULATED(nvjpegCreateSimple)
NOT_EMULATED(cuFileHandleRegister)
NOT_EMULATED(cuFileBufRegister)

// There are no hardware counters.
NOT_EMULATED(cuptiGetDeviceId)

// PyTorch 2.6 asserts that these exist before it makes an expandable segment.
NOT_EMULATED(cuMemExportToShareableHandle)
NOT_EMULATED(cuMemImportFromShareableHandle)
NOT_EMULATED(cuMemsetD32Async)
NOT_EMULATED(cuStreamWriteValue32)
NOT_EMULATED(cuMulticastCreate)
NOT_EMULATED(cuMulticastAddDevice)
NOT_EMULATED(cuMulticastBindMem)
