// cuDNN's older interface, through which PyTorch still runs batch norm, spatial transformers and
// CTC.

#include "cudnn.h"

#include <algorithm>

#include "workspace.h"

using namespace dryfit::vgpu;

CREATES(cudnnCreate)
ANSWERS_SECOND(cudnnGetStream, Handle, 0)
SUCCEEDS(cudnnDestroy)
SUCCEEDS(cudnnSetStream)

CREATES(cudnnCreateTensorDescriptor)
DESTROYS(cudnnDestroyTensorDescriptor, CudnnTensor)

DRYFIT_EXPORT int cudnnSetTensorNdDescriptor(Handle handle, int type, int rank, const int* sizes,
                                             const int* strides) {
  CudnnTensor tensor = {.type = type, .rank = std::clamp(rank, 0, CudnnTensor::kMostDimensions)};
  std::copy_n(sizes, tensor.rank, tensor.sizes.begin());
  std::copy_n(strides, tensor.rank, tensor.strides.begin());
  return Descriptors<CudnnTensor>::set(handle, tensor);
}

DRYFIT_EXPORT int cudnnGetTensorNdDescriptor(Handle handle, int room, int* type, int* rank,
                                             int* sizes, int* strides) {
  const CudnnTensor tensor = Descriptors<CudnnTensor>::get(handle);
  for (int i = 0; i < std::min(room, tensor.rank); ++i) {
    sizes[i] = static_cast<int>(tensor.sizes[i]);
    strides[i] = static_cast<int>(tensor.strides[i]);
  }
  answer(type, tensor.type);
  return answer(rank, tensor.rank);
}

SUCCEEDS(cudnnBatchNormalizationForwardInference)
SUCCEEDS(cudnnBatchNormalizationForwardTrainingEx)
SUCCEEDS(cudnnBatchNormalizationBackwardEx)

DRYFIT_EXPORT int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Unread, Unread, Unread,
                                                                       Unread, Unread,
                                                                       std::size_t* out) {
  return answer(out, 0);
}
DRYFIT_EXPORT int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Unread, Unread, Unread,
                                                                           Unread, Unread, Unread,
                                                                           Unread, Unread,
                                                                           std::size_t* out) {
  return answer(out, 0);
}
DRYFIT_EXPORT int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Unread, Unread, Unread, Unread,
                                                                    Unread, Unread, Unread, Unread,
                                                                    Unread, Unread,
                                                                    std::size_t* out) {
  return answer(out, 0);
}

CREATES(cudnnCreateSpatialTransformerDescriptor)
SUCCEEDS(cudnnSetSpatialTransformerNdDescriptor)
SUCCEEDS(cudnnDestroySpatialTransformerDescriptor)
SUCCEEDS(cudnnSpatialTfGridGeneratorForward)
SUCCEEDS(cudnnSpatialTfGridGeneratorBackward)
SUCCEEDS(cudnnSpatialTfSamplerForward)
SUCCEEDS(cudnnSpatialTfSamplerBackward)

CREATES(cudnnCreateCTCLossDescriptor)
SUCCEEDS(cudnnSetCTCLossDescriptorEx)
SUCCEEDS(cudnnSetCTCLossDescriptor_v8)
SUCCEEDS(cudnnSetCTCLossDescriptor_v9)
SUCCEEDS(cudnnDestroyCTCLossDescriptor)
SUCCEEDS(cudnnCTCLoss)
SUCCEEDS(cudnnCTCLoss_v8)

namespace {

constexpr int kLongestCtcLabel = 255;  // PyTorch runs its own kernel for longer ones

// The softmax of the scores, and the forward and backward tables over labels with blanks between.
std::size_t ctc_workspace(const CudnnTensor& scores, std::int64_t longest_label) {
  const std::int64_t frames = scores.sizes[0] * scores.sizes[1];
  const std::int64_t bytes = 4 * (scores.elements() + 2 * frames * (2 * longest_label + 1));
  return ask_for({"cudnn", 0, bytes, 2 * bytes});
}

}  // namespace

DRYFIT_EXPORT int cudnnGetCTCLossWorkspaceSize(Unread, Handle scores, Unread, Unread,
                                               const int* label_lengths, Unread, Unread, Unread,
                                               std::size_t* out) {
  const CudnnTensor tensor = Descriptors<CudnnTensor>::get(scores);
  int longest = 0;
  for (int sample = 0; sample < tensor.sizes[1]; ++sample)
    longest = std::max(longest, label_lengths[sample]);
  return answer(out, ctc_workspace(tensor, longest));
}

DRYFIT_EXPORT int cudnnGetCTCLossWorkspaceSize_v8(Unread, Unread, Unread, Handle scores, Unread,
                                                  std::size_t* out) {
  return answer(out, ctc_workspace(Descriptors<CudnnTensor>::get(scores), kLongestCtcLabel));
}
