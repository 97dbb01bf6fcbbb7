#pragma once

// The few CUDA layouts and codes that the virtual GPU needs, so that it builds with no toolkit.
// tests/test_vgpu.py checks them against NVIDIA's headers.

#include <cstddef>

#define DRYFIT_EXPORT extern "C" __attribute__((visibility("default")))

namespace dryfit::vgpu {

// The runtime, the driver, cuBLAS, cuDNN and NVML agree on these.
inline constexpr int kSuccess = 0;
inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kNotSupported = 801;

inline constexpr int kCudaVersion = 13020;

// Byte offsets in cudaDeviceProp, under NVIDIA's field names.
namespace device_prop {
inline constexpr std::size_t name = 0;
inline constexpr std::size_t uuid = 256;
inline constexpr std::size_t totalGlobalMem = 288;
inline constexpr std::size_t sharedMemPerBlock = 296;
inline constexpr std::size_t regsPerBlock = 304;
inline constexpr std::size_t warpSize = 308;
inline constexpr std::size_t maxThreadsPerBlock = 320;
inline constexpr std::size_t maxThreadsDim = 324;
inline constexpr std::size_t maxGridSize = 336;
inline constexpr std::size_t major = 360;
inline constexpr std::size_t minor = 364;
}  // namespace device_prop

// Its size, and the offsets that moved.
struct PropLayout {
  std::size_t size;
  std::size_t multiProcessorCount;
  std::size_t pciBusID;
  std::size_t unifiedAddressing;
  std::size_t l2CacheSize;
  std::size_t maxThreadsPerMultiProcessor;
  std::size_t sharedMemPerMultiprocessor;
  std::size_t regsPerMultiprocessor;
  std::size_t managedMemory;
  std::size_t sharedMemPerBlockOptin;
  std::size_t maxBlocksPerMultiProcessor;
};
inline constexpr PropLayout kCuda12Layout = {1032, 388, 584, 604, 616, 624,
                                             640,  648, 652, 696, 712};
inline constexpr PropLayout kCuda13Layout = {1008, 384, 568, 588, 596, 604,
                                             624,  632, 636, 672, 688};

// Byte offsets in cudaFuncAttributes. Later versions only add fields after these.
namespace func_attributes {
inline constexpr std::size_t maxThreadsPerBlock = 24;
inline constexpr std::size_t numRegs = 28;
inline constexpr std::size_t ptxVersion = 32;
inline constexpr std::size_t binaryVersion = 36;
inline constexpr std::size_t maxDynamicSharedSizeBytes = 44;
}  // namespace func_attributes

// cudaDeviceAttr, whose values CUdevice_attribute shares.
namespace device_attr {
inline constexpr int MaxThreadsPerBlock = 1;
inline constexpr int MaxBlockDimX = 2;
inline constexpr int MaxBlockDimY = 3;
inline constexpr int MaxBlockDimZ = 4;
inline constexpr int MaxGridDimX = 5;
inline constexpr int MaxGridDimY = 6;
inline constexpr int MaxGridDimZ = 7;
inline constexpr int MaxSharedMemoryPerBlock = 8;
inline constexpr int WarpSize = 10;
inline constexpr int MaxRegistersPerBlock = 12;
inline constexpr int ClockRate = 13;
inline constexpr int MultiProcessorCount = 16;
inline constexpr int MemoryClockRate = 36;
inline constexpr int GlobalMemoryBusWidth = 37;
inline constexpr int L2CacheSize = 38;
inline constexpr int MaxThreadsPerMultiProcessor = 39;
inline constexpr int UnifiedAddressing = 41;
inline constexpr int ComputeCapabilityMajor = 75;
inline constexpr int ComputeCapabilityMinor = 76;
inline constexpr int MaxSharedMemoryPerMultiprocessor = 81;
inline constexpr int ManagedMemory = 83;
inline constexpr int ConcurrentManagedAccess = 89;
inline constexpr int MaxSharedMemoryPerBlockOptin = 97;
}  // namespace device_attr

// cudaDataType, after CUDA_.
namespace data_type {
inline constexpr int R_64F = 1;
inline constexpr int R_16F = 2;
inline constexpr int C_32F = 4;
inline constexpr int C_64F = 5;
inline constexpr int R_16BF = 14;
}  // namespace data_type

// cuDNN's enumerators, after CUDNN_.
namespace cudnn {
inline constexpr int DATA_FLOAT = 0;
inline constexpr int DATA_DOUBLE = 1;
inline constexpr int DATA_HALF = 2;
inline constexpr int DATA_BFLOAT16 = 9;
inline constexpr int TYPE_INT64 = 3;
inline constexpr int TYPE_BACKEND_DESCRIPTOR = 15;
inline constexpr int TYPE_INT32 = 23;
inline constexpr int LSTM = 2;
inline constexpr int GRU = 3;
inline constexpr int BIDIRECTIONAL = 1;
inline constexpr int RNN_SINGLE_REC_BIAS = 3;
inline constexpr int FWD_MODE_TRAINING = 1;
inline constexpr int ATTR_CONVOLUTION_FILTER_STRIDES = 103;
inline constexpr int ATTR_ENGINEHEUR_RESULTS = 202;
inline constexpr int ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702;
inline constexpr int ATTR_OPERATION_CONVOLUTION_FORWARD_W = 703;
inline constexpr int ATTR_OPERATION_CONVOLUTION_FORWARD_X = 704;
inline constexpr int ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 705;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_DATA_W = 709;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX = 710;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY = 711;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW = 715;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X = 716;
inline constexpr int ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY = 717;
inline constexpr int ATTR_OPERATIONGRAPH_OPS = 801;
inline constexpr int ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802;
inline constexpr int ATTR_TENSOR_DATA_TYPE = 901;
inline constexpr int ATTR_TENSOR_DIMENSIONS = 902;
inline constexpr int ATTR_TENSOR_STRIDES = 903;
inline constexpr int ATTR_TENSOR_IS_VIRTUAL = 907;
inline constexpr int ATTR_OPERATION_MATMUL_ADESC = 1520;
inline constexpr int ATTR_OPERATION_MATMUL_BDESC = 1521;
inline constexpr int ATTR_OPERATION_SDPA_BWD_QDESC = 2851;
inline constexpr int ATTR_OPERATION_SDPA_BWD_KDESC = 2852;
}  // namespace cudnn

}  // namespace dryfit::vgpu
