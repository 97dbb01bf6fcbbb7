#pragma once

// A tensor is a counted handle with a shape and no data. Making the first handle to a storage
// writes an Alloc to the trace and dropping the last writes a Free, as Python's reference counts
// do.
//
// C++ orders arguments freely and keeps temporaries to the end of the statement, so write one
// allocating operator a statement, and reset or reassign what Python would drop.

#include <initializer_list>
#include <span>
#include <vector>

#include "sim/layout.h"
#include "sim/pooled.h"
#include "sim/simulation.h"

namespace dryfit::sim {

void hold_node(Node* node);
void release_node(Node* node);

struct TensorData {
  Layout layout;
  int references = 0;
  TensorId storage = kNoStorage;
  Node* producer = nullptr;  // counted; for a leaf, the node that accumulates its gradient
  // What this is a view of, if it was made with gradients enabled. A change in place to either
  // rewrites the history of both.
  Ref<TensorData> base;
  int version = 0;  // how often the history was rewritten; for a view, as far as it has followed
  int output = 0;   // which of the producer's outputs this is
  DType dtype = DType::Float32;
  bool requires_grad = false;
  bool is_leaf = false;
  bool is_view = false;

  static void destroy(TensorData* data);
};

class Tensor : public Ref<TensorData> {
 public:
  using Ref::Ref;

  const Layout& layout() const { return get()->layout; }
  const Shape& shape() const { return get()->layout.shape; }
  std::int64_t size(int dim) const { return shape()[dim]; }
  std::int64_t numel() const { return shape().numel(); }
  DType dtype() const { return get()->dtype; }
  int rank() const { return shape().rank(); }
  // Its base, or else itself.
  const Ref<TensorData>& whole() const {
    return get()->base ? get()->base : static_cast<const Ref<TensorData>&>(*this);
  }
  bool requires_grad() const {
    return *this && (get()->requires_grad || (get()->base && get()->base->requires_grad));
  }
};

using Tensors = std::vector<Tensor>;

// `op` names the tensor in reports, and must be a literal.
Tensor empty(const char* op, const Layout& layout, DType dtype);
inline Tensor empty(const char* op, const Shape& shape, DType dtype) {
  return empty(op, contiguous_layout(shape), dtype);
}

// Dense, with its dimensions in the order of `like`.
Tensor empty_like(const char* op, const Tensor& like, DType dtype);
inline Tensor empty_like(const char* op, const Tensor& like) {
  return empty_like(op, like, like.dtype());
}

// A tensor whose memory, if it has any on the device, is counted elsewhere.
Tensor placeholder(const Shape& shape, DType dtype);
// A kernel's private buffer.
Tensor scratch(const char* op, Bytes bytes);

// Another handle to the same storage, outside the autograd graph.
Tensor alias(const Tensor& tensor, const Layout& layout);
inline Tensor detach(const Tensor& tensor) { return alias(tensor, tensor.layout()); }
// One that follows changes in place to `tensor`. The operator that makes it gives it its history.
Tensor view_of(const Tensor& tensor, const Layout& layout);

void relabel(const Tensor& tensor, Category category);

// Notes in the trace that a kernel ran. Absent tensors are left out.
using Operands = std::initializer_list<const Tensor*>;
void launch(const char* op, Operands inputs, Operands outputs, double flops = 0);
void launch(const char* op, std::span<const Tensor> inputs, const Tensor& output);

// A kernel with one new, contiguous result.
Tensor compute(const char* op, const Shape& shape, DType dtype, Operands inputs);

// A kernel over broadcast operands, whose result has their promoted type unless one is given.
Tensor pointwise(const char* op, const Tensor& x, DType dtype);
inline Tensor pointwise(const char* op, const Tensor& x) { return pointwise(op, x, x.dtype()); }
Tensor pointwise(const char* op, const Tensor& a, const Tensor& b, DType dtype);
Tensor pointwise(const char* op, const Tensor& a, const Tensor& b);

inline void in_place(const char* op, const Tensor& target, const Tensor& operand = {}) {
  launch(op, {&target, &operand}, {&target});
}

}  // namespace dryfit::sim
