#include "sim/autocast.h"

#include "sim/ops.h"

namespace dryfit::sim {

Tensor Autocast::lowered(const Tensor& tensor) {
  const std::optional<DType> dtype = state().autocast;
  if (!dtype || !tensor || !is_floating(tensor.dtype()) || tensor.dtype() == *dtype) return tensor;
  const bool is_weight = tensor->storage == kNoStorage ||
                         state().trace.tensors[tensor->storage].category == Category::Weights;
  const auto label = labelled(is_weight ? Category::AutocastCopies : state().site.category);
  if (!tensor->is_leaf || tensor.dtype() != DType::Float32) return to(tensor, *dtype);
  Tensor& cached = current_->cache_[{tensor->storage, tensor->producer}];
  if (!cached) cached = to(tensor, *dtype);
  return cached;
}

Tensor Autocast::widened(const Tensor& tensor) {
  return state().autocast && tensor && is_half(tensor.dtype()) ? to(tensor, DType::Float32)
                                                               : tensor;
}

}  // namespace dryfit::sim
