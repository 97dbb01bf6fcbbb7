// Operators that choose each element from one operand or another.

#include "sim/ops.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

Tensor grad_where(const Tensor& condition, const Tensor& grad) {
  return pointwise("grad", condition, grad, grad.dtype());
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b, DType dtype) {
  Op op(a, b);
  op.save(condition);
  const auto cast = [&](const Tensor& x) {
    return x && x.dtype() != dtype ? pointwise("cast", x, dtype) : x;
  };
  const Tensor first = cast(a);
  const Tensor second = cast(b);
  return op.done(elementwise("where", condition, first, second, dtype), [](Node& node) {
    for (const int i : {1, 0}) {
      if (node.needs(i)) node.input_grads[i] = grad_where(node.saved[0], node.grad());
    }
  });
}

// Tensor.where has the condition second.
Value where_rule(Arguments a) {
  if (a[1].is_none() && a[2].is_none())
    return find_rule("nonzero")->run(std::array<Value, 2>{a[0], true});
  const auto is_mask = [](const Value& value) {
    return value.as<Tensor>() != nullptr && value.tensor().dtype() == DType::Bool;
  };
  const bool is_method = !is_mask(a[0]) && is_mask(a[1]);
  const Tensor& condition = a[is_method ? 1 : 0].tensor();
  const Value& chosen = a[is_method ? 0 : 1];
  const Tensor first = operand_from(chosen);
  const Tensor second = operand_from(a[2]);
  check_operands(condition, first ? first : second, DType::Bool, Into::New);
  return where(condition, first, second, result_type(chosen, a[2]));
}

Tensor masked_copy(const char* op, const Tensor& x, const Tensor& mask) {
  return compute(op, broadcast(x.shape(), mask.shape()), x.dtype(), {&x, &mask});
}

template <Into Where = Into::New>
Value masked_fill_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Tensor& mask = a[1].tensor();
  check_operands(x, mask, x.dtype(), Where);
  if (operand_from(a[2]).requires_grad()) throw Error("the value's gradient is not modelled");
  Op op(x);
  op.save(mask);
  const Derivative derivative = [](Node& node) {
    node.input_grads[0] = masked_copy("grad", node.grad(), node.saved[0]);
  };
  if (Where == Into::First)
    return finish(op, {"masked_fill", x.dtype(), Where}, x, mask, derivative);
  return op.done(masked_copy("masked_fill", x, mask), derivative);
}

// Equal operands share the gradient.
void extremum_derivative(Node& node) {
  const Tensor& grad = node.grad();
  for (const int i : {1, 0}) {
    if (!node.needs(i)) continue;
    const Tensor beaten = compared(node.saved[1], node.saved[0]);
    const Tensor half = pointwise("div", grad);
    const Tensor tied = compared(node.saved[1], node.saved[0]);
    node.input_grads[i] = elementwise("grad", tied, half, grad, grad.dtype());
  }
}

// The argument is the number of bounds.
void clamp_derivative(Node& node) {
  const Tensor within = compared(node.saved[0]);
  const Tensor below = node.argument(0) == 2 ? compared(node.saved[0]) : Tensor();
  if (below) in_place("and", within, below);
  node.input_grads[0] = grad_where(within, node.grad());
}

Tensor clamp_by_numbers(const Tensor& x, int bounds, Into into) {
  Op op(x);
  op.save(original(op, x, into));
  return finish(op, {"clamp", x.dtype(), into}, x, {}, clamp_derivative, bounds);
}

void clamp_between_derivative(Node& node) {
  const Tensor& x = node.saved[2];
  const Tensor& grad = node.grad();
  const auto either = [&](bool ordered) {
    const Tensor at_top = compared(x, node.saved[0]);
    const Tensor at_bottom = compared(x, node.saved[1]);
    Tensor at_bound = compared(at_bottom, at_top);
    return ordered ? compared(at_bound) : at_bound;
  };
  const Tensor tied = either(true);
  const Tensor outside = either(false);
  const Tensor half = pointwise("div", grad);
  node.input_grads[0] = elementwise("grad", tied, half, grad, grad.dtype());
}

template <Into Where = Into::New>
Value clamp_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const bool both = a.size() == 3 && !a[1].is_none() && !a[2].is_none();
  const Value& bound = a[1].is_none() ? a.back() : a[1];
  const DType dtype = result_type(a[0], a[1], a.back());
  check_operands(x, operand_from(bound), dtype, Where);
  if (bound.as<Tensor>() == nullptr)
    return clamp_by_numbers(Where == Into::New ? to(x, dtype) : x, both ? 2 : 1, Where);
  if (!both) return extremum(x, bound, Where);

  const Tensor& low = a[1].tensor();
  const Tensor& high = a[2].tensor();
  check_operands(x, high, dtype, Where);
  if (Op(low, high).is_active()) throw Error("the gradients of two bounds are not modelled");
  Op op(x);
  op.save(high);
  op.save(low);
  op.save(original(op, x, Where));
  if (Where == Into::First)
    return finish(op, {"clamp", dtype, Where}, x, low, clamp_between_derivative);
  return op.done(elementwise("clamp", x, low, high, dtype), clamp_between_derivative);
}

constexpr auto kSelectionRules = std::to_array<Rule>({
    {"where", "condition input other", where_rule},
    {"masked_fill", "input mask value", masked_fill_rule<>},
    {"masked_fill_", "input mask value", masked_fill_rule<Into::First>},
    {"maximum minimum", "input other", [](Arguments a) -> Value { return extremum(a[0], a[1]); }},
    {"clamp clip", "input min max", clamp_rule<>},
    {"clamp_ clip_", "input min max", clamp_rule<Into::First>},
    {"clamp_min clamp_max", "input min|max", clamp_rule<>},
    {"clamp_min_ clamp_max_", "input min|max", clamp_rule<Into::First>},
});

}  // namespace

Rules selection_rules() { return kSelectionRules; }

Tensor masked(const Tensor& x, const Tensor& condition) {
  return where(condition, x, {}, x.dtype());
}

Tensor clamp(const Tensor& x) { return clamp_by_numbers(x, 2, Into::New); }
Tensor clamp_min(const Tensor& x) { return clamp_by_numbers(x, 1, Into::New); }

Tensor extremum(const Value& a, const Value& b, Into into) {
  const Tensor& first = a.tensor();
  const Tensor& second = b.tensor();
  const DType dtype = result_type(first, second);
  check_operands(first, second, dtype, into);
  Op op(first, second);
  op.save(second);
  op.save(original(op, first, into));
  return finish(op, {"maximum", dtype, into}, first, second, extremum_derivative);
}

}  // namespace dryfit::sim
