#include "sim/ops/elementwise.h"

namespace dryfit::sim {
namespace {

int category_of(DType dtype) {
  if (is_differentiable(dtype)) return is_complex(dtype) ? 3 : 2;
  return dtype == DType::Bool ? 0 : 1;
}

// ResultTypeState in ATen/native/TypeProperties.cpp.
class Promotion {
 public:
  void add(const Tensor& tensor) {
    if (tensor) add(tensor.rank() > 0 ? tensors_ : scalars_, tensor.dtype());
  }
  void add(const Value& value) {
    if (const Tensor* tensor = value.as<Tensor>()) return add(*tensor);
    if (value.as<double>() != nullptr) add(numbers_, DType::Float32);
    if (value.as<std::int64_t>() != nullptr) add(numbers_, DType::Int64);
  }
  DType result() const {
    return combined(tensors_, combined(scalars_, numbers_)).value_or(DType::Bool);
  }

 private:
  using Known = std::optional<DType>;

  static void add(Known& known, DType dtype) { known = promote(known.value_or(dtype), dtype); }
  static Known combined(Known higher, Known lower) {
    if (!higher || !lower) return higher ? higher : lower;
    return category_of(*lower) > category_of(*higher) ? lower : higher;
  }

  Known tensors_;
  Known scalars_;
  Known numbers_;
};

}  // namespace

Tensor operand_from(const Value& value) {
  if (value.as<Tensor>() != nullptr) return value.tensor();
  value.number();
  return {};
}

DType result_type(const Value& a, const Value& b, const Value& c) {
  Promotion promotion;
  for (const Value* operand : {&a, &b, &c}) promotion.add(*operand);
  return promotion.result();
}

DType result_type(const Tensor& a, const Tensor& b) {
  if (a && (!b || a.dtype() == b.dtype())) return a.dtype();
  Promotion promotion;
  promotion.add(a);
  promotion.add(b);
  return promotion.result();
}

Tensor elementwise(const char* op, const Tensor& a, const Tensor& b, DType dtype) {
  return a && b ? pointwise(op, a, b, dtype) : pointwise(op, a ? a : b, dtype);
}

Tensor elementwise(const char* op, const Tensor& a, const Tensor& b, const Tensor& c, DType dtype) {
  if (!b || !c) return elementwise(op, a, b ? b : c, dtype);
  Tensor result = empty(op, pointwise_layout({&a.layout(), &b.layout(), &c.layout()}), dtype);
  launch(op, {&a, &b, &c}, {&result});
  return result;
}

void check_operands(const Tensor& a, const Tensor& b, DType dtype, Into into) {
  if (!a && (!b || into == Into::First)) throw Error("expected a tensor");
  if (a && b && a.shape() != b.shape()) {
    const Shape shape = broadcast(a.shape(), b.shape());
    if (into == Into::First && shape != a.shape())
      throw Error("the result is larger than the tensor that it is written into");
  }
  if (into == Into::First && category_of(dtype) > category_of(a.dtype()))
    throw Error("a result of {} cannot be written into {}", name_of(dtype), name_of(a.dtype()));
}

Tensor finish(Op& op, const Kernel& kernel, const Tensor& a, const Tensor& b, Derivative derivative,
              std::int64_t argument) {
  if (kernel.into == Into::First) {
    in_place(kernel.name, a, b);
    if (kernel.saves_result) op.save_result(a);
    return op.done_in_place(a, derivative, argument);
  }
  Tensor result = elementwise(kernel.name, a, b, kernel.dtype);
  if (kernel.saves_result) op.save_result(result);
  return op.done(std::move(result), derivative, argument);
}

}  // namespace dryfit::sim
