#pragma once

// What elementwise operators share. An operand is a tensor or a Python number, which takes no
// memory: where a Tensor stands for an operand, an absent one is a number.

#include "sim/autograd.h"
#include "sim/ops/value.h"

namespace dryfit::sim {

// The operand's tensor. Throws for what is neither a tensor nor a number.
Tensor operand_from(const Value& value);

// torch.result_type: a number widens less than a scalar tensor, and that less than other tensors.
DType result_type(const Value& a, const Value& b, const Value& c = {});
DType result_type(const Tensor& a, const Tensor& b);

inline DType floating(DType dtype) { return is_differentiable(dtype) ? dtype : DType::Float32; }

// Kernels, outside the graph.
Tensor elementwise(const char* op, const Tensor& a, const Tensor& b, DType dtype);
inline Tensor elementwise(const char* op, const Tensor& a, const Tensor& b) {
  return elementwise(op, a, b, result_type(a, b));
}
Tensor elementwise(const char* op, const Tensor& a, const Tensor& b, const Tensor& c, DType dtype);
inline Tensor compared(const Tensor& a, const Tensor& b = {}) {
  return elementwise("compare", a, b, DType::Bool);
}

// Where an operator's result goes: into a new tensor, or into its first operand.
enum class Into : std::uint8_t { New, First };

// Throws unless the operands broadcast, and a result of `dtype` can go where it is to.
void check_operands(const Tensor& a, const Tensor& b, DType dtype, Into into);

// The first operand as a derivative will need it: a copy, if it is about to be overwritten.
inline Tensor original(const Op& op, const Tensor& x, Into into) {
  return into == Into::First && op.is_active() ? pointwise("clone", x) : x;
}

// Runs the kernel of an operator whose inputs are saved, and ends its node.
struct Kernel {
  const char* name;
  DType dtype;
  Into into = Into::New;
  bool saves_result = false;
};
Tensor finish(Op& op, const Kernel& kernel, const Tensor& a, const Tensor& b, Derivative derivative,
              std::int64_t argument = 0);

inline void zero_gradient(Node& node) {
  for (const int i : {1, 0}) {
    if (node.needs(i)) node.input_grads[i] = pointwise("grad", node.grad());
  }
}

// Operators that others are made of.
Tensor abs(const Tensor& x);
Tensor subtract(const Tensor& a, const Tensor& b);
Tensor divide(const Tensor& a, const Tensor& b);
Tensor reciprocal(const Tensor& x);
Tensor pow(const Tensor& x, Into into);  // to a number other than 0
Tensor clamp_min(const Tensor& x);       // by a number
// torch.maximum or minimum.
Tensor extremum(const Value& a, const Value& b, Into into = Into::New);
// x * y, where `x` is overwritten.
Tensor multiply_into(const Tensor& x, const Tensor& y);

}  // namespace dryfit::sim
