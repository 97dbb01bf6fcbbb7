// cuDNN's backend, which runs convolutions, and attention on Hopper and Blackwell. It offers one
// engine and asks for no workspace, but notes at each launch what a real engine may have taken.
//
// An operation goes into a graph, that into an engine, and so on up to the plan that is launched.
// Each descriptor takes over the estimate of the ones that it is made from.

#include <algorithm>
#include <tuple>

#include "card.h"
#include "cudnn.h"
#include "workspace.h"

using namespace dryfit::vgpu;

namespace {

struct Node {
  CudnnTensor tensor;  // itself, or the first operand of a matrix product
  bool is_virtual = false;
  bool is_product = false;
  bool is_strided = false;  // of a convolution
  bool sums_filter = false;
  std::int64_t keys = 0;  // of attention; of a product, the longer side of its second operand
  CudnnTensor x, w, y;
  Workspace workspace;
};
using Nodes = Descriptors<Node>;

std::int64_t bytes_of(const CudnnTensor& tensor) {
  return tensor.elements() * cudnn_element_bytes(tensor.type);
}

// Tensor Cores take the channels of each group in eights.
std::int64_t padded_bytes(CudnnTensor tensor, std::int64_t groups) {
  tensor.sizes[1] = (tensor.sizes[1] / groups + 7) / 8 * 8 * groups;
  return bytes_of(tensor);
}

// PyTorch tries the engines in order, and passes over one whose workspace it cannot allocate
// (try_configs and run_single_conv in Conv_v8.cpp). The last ones take none, but not every
// convolution has such an engine, and a large workspace that was granted stays in the cache.
//
// Tensor Cores work on channels-last data, so other operands are transposed into the workspace.
// Winograd's F(4x4, 3x3), which an unstrided 3x3 filter may get, keeps 6x6 values for each 4x4 tile
// of the images and for each filter. An engine that splits a sum keeps a part for each
// multiprocessor: a tile, or for the filter's gradient as much as the filter.
Workspace convolution_workspace(const Node& node) {
  const auto& [x, w, y] = std::tie(node.x, node.w, node.y);
  const bool is_depthwise = w.sizes[1] == 1 && x.sizes[1] > 1;
  const std::int64_t images = bytes_of(x) + bytes_of(y);
  const std::int64_t filter = bytes_of(w);

  const int since = x.type == cudnn::DATA_FLOAT ? 80 : 70;  // TF32 is PyTorch's default here
  const bool on_tensor_cores = card().capability >= since && !is_depthwise;
  const bool is_channels_last = x.strides[1] == 1 && y.strides[1] == 1;
  const bool suits_winograd = w.rank == 4 && w.sizes[2] == 3 && w.sizes[3] == 3 &&
                              !node.is_strided && !is_depthwise && !is_channels_last;
  const std::int64_t groups = std::max<std::int64_t>(1, x.sizes[1] / w.sizes[1]);
  const std::int64_t padded_filter = is_depthwise ? filter : padded_bytes(w, 1);
  const std::int64_t copies =
      padded_filter + (is_depthwise ? images : padded_bytes(x, groups) + padded_bytes(y, groups));
  const std::int64_t winograd = suits_winograd ? images * 36 / 16 + filter * 36 / 9 : 0;

  constexpr std::int64_t kTile = 64 << 10;
  constexpr std::int64_t kLargestPart = 1 << 20;
  const std::int64_t fp32_filter = padded_filter / cudnn_element_bytes(w.type) * 4;
  const std::int64_t part = kTile + (node.sums_filter ? std::min(fp32_filter, kLargestPart) : 0);
  return {.library = "cudnn",
          .typical = on_tensor_cores && !is_channels_last ? images + filter : 0,
          .high = std::max(copies, winograd) + part * card().multiprocessors};
}

// Attention's backward pass sums the query's gradient in fp32. Where heads share keys and values,
// it also keeps those two gradients for each query head.
Workspace attention_workspace(const CudnnTensor& query, std::int64_t keys) {
  const std::int64_t of_token = query.elements() / std::max<std::int64_t>(query.sizes[2], 1);
  return {"cudnn", 0, 4 * query.elements(),
          4 * (query.elements() + of_token * std::max(keys, query.sizes[2]))};
}

// Before cuDNN had an operation for it, attention was a graph of two matrix products, or of five
// for the backward pass. Each has a query, or a gradient of its shape, or an intermediate on the
// left.
Workspace graph_workspace(const Handle* operations, std::int64_t count) {
  constexpr int kBackwardProducts = 5;
  Workspace largest;
  int products = 0;
  CudnnTensor query;
  std::int64_t keys = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const Node operation = Nodes::get(operations[i]);
    if (operation.workspace.high > largest.high) largest = operation.workspace;
    if (!operation.is_product) continue;
    ++products;
    if (!operation.is_virtual) query = operation.tensor;
    keys = std::max(keys, operation.keys);
  }
  return products >= kBackwardProducts ? attention_workspace(query, keys) : largest;
}

void take_part(Node& node, int attribute, const Node& part) {
  using namespace cudnn;
  switch (attribute) {
    case ATTR_OPERATION_CONVOLUTION_FORWARD_X:
    case ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX:
    case ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X:
      node.x = part.tensor;
      node.sums_filter = attribute == ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X;
      break;
    case ATTR_OPERATION_CONVOLUTION_FORWARD_W:
    case ATTR_OPERATION_CONVOLUTION_BWD_DATA_W:
    case ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW:
      node.w = part.tensor;
      break;
    case ATTR_OPERATION_CONVOLUTION_FORWARD_Y:
    case ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY:
    case ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY:
      node.y = part.tensor;
      break;
    case ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC:
    case ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC:
    case ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC:
      node.is_strided = part.is_strided;
      break;
    case ATTR_OPERATION_MATMUL_ADESC:
      node.is_product = true;
      node.is_virtual = part.is_virtual;
      node.tensor = part.tensor;
      break;
    case ATTR_OPERATION_MATMUL_BDESC:
      node.keys = std::max(part.tensor.sizes[2], part.tensor.sizes[3]);
      break;
    case ATTR_OPERATION_SDPA_BWD_QDESC:
      node.tensor = part.tensor;
      node.workspace = attention_workspace(node.tensor, node.keys);
      break;
    case ATTR_OPERATION_SDPA_BWD_KDESC:
      node.keys = part.tensor.sizes[2];
      node.workspace = attention_workspace(node.tensor, node.keys);
      break;
    default:
      if (part.workspace.high > node.workspace.high) node.workspace = part.workspace;
  }
}

}  // namespace

ANSWERS_SECOND(cudnnBackendCreateDescriptor, Handle, new_handle())
DESTROYS(cudnnBackendDestroyDescriptor, Node)

DRYFIT_EXPORT int cudnnBackendSetAttribute(Handle handle, int attribute, int type,
                                           std::int64_t count, const void* values) {
  using namespace cudnn;
  if (count <= 0) return kSuccess;
  Node node = Nodes::get(handle);
  const auto* numbers = static_cast<const std::int64_t*>(values);
  const auto* parts = static_cast<const Handle*>(values);
  const auto rank = static_cast<int>(std::min<std::int64_t>(count, CudnnTensor::kMostDimensions));
  if (attribute == ATTR_TENSOR_DATA_TYPE) {
    node.tensor.type = *static_cast<const int*>(values);
  } else if (attribute == ATTR_TENSOR_IS_VIRTUAL) {
    node.is_virtual = *static_cast<const bool*>(values);
  } else if (attribute == ATTR_TENSOR_DIMENSIONS) {
    node.tensor.rank = rank;
    std::copy_n(numbers, rank, node.tensor.sizes.begin());
  } else if (attribute == ATTR_TENSOR_STRIDES) {
    std::copy_n(numbers, rank, node.tensor.strides.begin());
  } else if (attribute == ATTR_CONVOLUTION_FILTER_STRIDES) {
    node.is_strided = *std::max_element(numbers, numbers + count) > 1;
  } else if (attribute == ATTR_OPERATIONGRAPH_OPS) {
    node.workspace = graph_workspace(parts, count);
  } else if (type == TYPE_BACKEND_DESCRIPTOR) {
    take_part(node, attribute, Nodes::get(*parts));
  }
  return Nodes::set(handle, node);
}

DRYFIT_EXPORT int cudnnBackendFinalize(Handle handle) {
  Node node = Nodes::get(handle);
  if (node.w.rank == 0) return kSuccess;
  node.workspace = convolution_workspace(node);
  return Nodes::set(handle, node);
}

DRYFIT_EXPORT int cudnnBackendGetAttribute(Handle handle, int attribute, int type,
                                           std::int64_t room, std::int64_t* count, void* out) {
  using namespace cudnn;
  if (room > 0 && type == TYPE_INT32) answer(static_cast<int*>(out), 0);
  if (room > 0 && type == TYPE_INT64) {
    answer(static_cast<std::int64_t*>(out), attribute == ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  }
  // The caller makes the descriptors that are to be filled.
  if (room > 0 && type == TYPE_BACKEND_DESCRIPTOR && out != nullptr) {
    Nodes::set(*static_cast<const Handle*>(out), {.workspace = Nodes::get(handle).workspace});
  }
  const bool scalar =
      type == TYPE_INT32 || type == TYPE_INT64 || (type == TYPE_BACKEND_DESCRIPTOR && room == 1);
  return answer(count, scalar || attribute == ATTR_ENGINEHEUR_RESULTS);
}

DRYFIT_EXPORT int cudnnBackendExecute(Unread, Handle plan) {
  note_unallocated(Nodes::get(plan).workspace);
  return kSuccess;
}
