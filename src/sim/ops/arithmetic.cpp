// Elementwise functions of two operands or three. As in PyTorch's generated code, operands are
// saved and their gradients are made in the order of their names: `other` comes before `self`.

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// The argument is how many kernels make the second gradient: one to negate it, and one for `alpha`.
void sum_derivative(Node& node) {
  if (node.needs(1)) {
    Tensor& grad = node.input_grads[1] = node.grad();
    for (int i = 0; i < node.argument(0); ++i) grad = pointwise("grad", grad);
  }
  if (node.needs(0)) node.input_grads[0] = node.grad();
}

void product_derivative(Node& node) {
  for (const int i : {1, 0}) {
    if (!node.needs(i)) continue;
    const Tensor& factor = node.saved[i];
    const bool conjugates = factor && is_complex(factor.dtype());
    node.input_grads[i] =
        elementwise("grad", node.grad(), conjugates ? pointwise("conj", factor) : factor);
  }
}

void quotient_derivative(Node& node) {
  const Tensor& divisor = node.saved[0];
  if (node.needs(1)) {
    const Tensor once = elementwise("div", node.saved[1], divisor);
    const Tensor twice = elementwise("div", once, divisor);
    const Tensor negated = pointwise("neg", node.grad());
    node.input_grads[1] = elementwise("grad", negated, twice);
  }
  if (node.needs(0)) node.input_grads[0] = elementwise("grad", node.grad(), divisor);
}

// pow_backward_exponent and pow_backward_self in FunctionsManual.cpp.
void power_derivative(Node& node) {
  const Tensor& exponent = node.saved[0];
  const Tensor& base = node.saved[1];
  const Tensor& grad = node.grad();
  if (node.needs(1) && !base) {
    const Tensor slope = pointwise("mul", node.saved[2]);
    node.input_grads[1] = elementwise("grad", grad, slope);
  } else if (node.needs(1)) {
    Tensor flat = compared(exponent);
    flat = compared(compared(base), flat);
    const Tensor logarithm = pointwise("log", base, grad.dtype());
    const Tensor slope = elementwise("mul", node.saved[2], logarithm);
    const Tensor chosen = elementwise("where", flat, slope);
    node.input_grads[1] = elementwise("grad", grad, chosen);
  }
  if (!node.needs(0)) return;
  const Tensor lowered = pointwise("sub", exponent);
  const Tensor power = elementwise("pow", base, lowered);
  const Tensor slope = elementwise("mul", exponent, power);
  const Tensor product = elementwise("mul", grad, slope);
  const Tensor flat = compared(exponent);
  node.input_grads[0] = elementwise("grad", flat, product);
}

void logaddexp_derivative(Node& node) {
  for (const int i : {1, 0}) {
    if (!node.needs(i)) continue;
    const Tensor difference = elementwise("sub", node.saved[i], node.saved[1 - i]);
    const Tensor power = pointwise("exp", difference);
    const Tensor divisor = pointwise("add", power);
    node.input_grads[i] = elementwise("grad", node.grad(), divisor);
  }
}

Tensor sum_of(const Tensor& a, const Tensor& b, DType dtype, Into into, int kernels) {
  Op op(a, b);
  return finish(op, {"add", dtype, into}, a, b, sum_derivative, kernels);
}

Tensor product_of(const Tensor& a, const Tensor& b, DType dtype, Into into) {
  Op op(a, b);
  op.save_if(a.requires_grad(), b);
  op.save(b.requires_grad() ? original(op, a, into) : Tensor());
  return finish(op, {"mul", dtype, into}, a, b, product_derivative);
}

Tensor quotient_of(const Tensor& a, const Tensor& b, DType dtype, Into into) {
  Op op(a, b);
  op.save(b);
  op.save(b.requires_grad() ? original(op, a, into) : Tensor());
  return finish(op, {"div", dtype, into}, a, b, quotient_derivative);
}

// The first two arguments of a rule, checked.
struct Pair {
  Pair(const Value& first, const Value& second, Into into, bool divides = false)
      : a(operand_from(first)), b(operand_from(second)), dtype(result_type(first, second)) {
    if (divides) dtype = floating(dtype);
    check_operands(a, b, dtype, into);
  }

  Tensor a;
  Tensor b;
  DType dtype;
};

template <bool Negates, Into Where = Into::New>
Value add_rule(Arguments a) {
  const Pair pair(a[0], a[1], Where);
  const bool scaled = !a[2].is_none() && a[2].number() != 1;
  return sum_of(pair.a, pair.b, pair.dtype, Where, int{Negates} + int{scaled});
}

template <Into Where = Into::New>
Value mul_rule(Arguments a) {
  const Pair pair(a[0], a[1], Where);
  return product_of(pair.a, pair.b, pair.dtype, Where);
}

template <Into Where = Into::New>
Value floor_divide_rule(Arguments a) {
  const Pair pair(a[0], a[1], Where);
  Op op(pair.a, pair.b);
  return finish(op, {"div", pair.dtype, Where}, pair.a, pair.b, zero_gradient);
}

template <Into Where = Into::New>
Value div_rule(Arguments a) {
  if (!a[2].is_none()) return floor_divide_rule<Where>(a);
  const Pair pair(a[0], a[1], Where, true);
  return quotient_of(pair.a, pair.b, pair.dtype, Where);
}

// Tensor.__rtruediv__ multiplies by the reciprocal.
Value rtruediv_rule(Arguments a) {
  return mul_rule(std::array<Value, 2>{reciprocal(a[0].tensor()), a[1]});
}

template <Into Where = Into::New>
Value remainder_rule(Arguments a) {
  const Pair pair(a[0], a[1], Where);
  if (pair.b.requires_grad()) throw Error("the gradient of a divisor is not modelled");
  Op op(pair.a);
  return finish(op, {"remainder", pair.dtype, Where}, pair.a, pair.b, pass_through);
}

Value widened_operand(const Value& operand) {
  return operand.as<Tensor>() != nullptr ? Autocast::widened(operand.tensor()) : operand;
}

template <Into Where = Into::New>
Value pow_rule(Arguments a) {
  if (const Pair given(a[0], a[1], Where); !given.b)
    return pow(Where == Into::New ? to(given.a, given.dtype) : given.a, Where);
  if (Where == Into::First) throw Error("it is not modelled in place for a tensor of exponents");
  const Value exponent = widened_operand(a[1]);
  const Pair pair(widened_operand(a[0]), exponent, Where);
  Op op(pair.a, pair.b);
  op.save(pair.b);
  op.save(pair.a);
  if (!pair.a) empty_like("pow", pair.b, pair.dtype);  // a first result, which PyTorch drops
  return finish(op, {"pow", pair.dtype, Where, true}, pair.a, pair.b, power_derivative);
}

Value logaddexp_rule(Arguments a) {
  const Pair pair(a[0].tensor(), a[1].tensor(), Into::New, true);
  Op op(pair.a, pair.b);
  op.save(pair.b);
  op.save(pair.a);
  return finish(op, {"logaddexp", pair.dtype}, pair.a, pair.b, logaddexp_derivative);
}

Value compare_rule(Arguments a) {
  const Pair pair(a[0], a[1], Into::New);
  return compared(pair.a, pair.b);
}

template <Into Where = Into::New>
Value bitwise_rule(Arguments a) {
  const Pair pair(a[0], a[1], Where);
  if (is_differentiable(pair.dtype)) throw Error("expected integers");
  if (Where == Into::New) return elementwise("bitwise", pair.a, pair.b, pair.dtype);
  in_place("bitwise", pair.a, pair.b);
  return pair.a;
}

// Python's `number - tensor`, and the like.
template <Value (*Run)(Arguments)>
Value reflected(Arguments a) {
  return Run(std::array<Value, 3>{a[1], a[0]});
}

Value addcmul_rule(Arguments a) {
  // Autocast gives all three the widest of their types.
  const DType dtype = result_type(a[0], a[1], a[2]);
  const auto cast = [&](const Tensor& x) {
    return dtype == DType::Float32 ? Autocast::widened(x) : x;
  };
  const Tensor second = cast(a[2].tensor());
  const Tensor first = cast(a[1].tensor());
  const Tensor base = cast(a[0].tensor());
  Op op(base, first, second);
  op.save_if(second.requires_grad(), first);
  op.save_if(first.requires_grad(), second);
  return op.done(elementwise("addcmul", base, first, second, dtype), [](Node& node) {
    if (node.needs(0)) node.input_grads[0] = node.grad();
    for (const int i : {1, 2}) {
      if (!node.needs(i)) continue;
      const Tensor factor = pointwise("mul", node.saved[2 - i]);
      node.input_grads[i] = elementwise("grad", node.grad(), factor);
    }
  });
}

Value lerp_rule(Arguments a) {
  const Tensor& start = a[0].tensor();
  const Tensor& end = a[1].tensor();
  const Tensor weight = operand_from(a[2]);
  Op op(start, end, weight);
  op.save_if(weight.requires_grad(), end);
  op.save_if(weight.requires_grad(), start);
  op.save(weight);
  check_operands(start, end, start.dtype(), Into::New);
  return op.done(elementwise("lerp", start, end, weight, start.dtype()), [](Node& node) {
    const Tensor& grad = node.grad();
    const Tensor& share = node.saved[2];
    if (node.needs(1)) node.input_grads[1] = elementwise("grad", grad, share);
    if (node.needs(0))
      node.input_grads[0] = elementwise("grad", grad, share ? pointwise("sub", share) : share);
    if (node.needs(2))
      node.input_grads[2] =
          elementwise("grad", grad, elementwise("sub", node.saved[0], node.saved[1]));
  });
}

Value polar_rule(Arguments a) {
  const Pair pair(a[0].tensor(), a[1].tensor(), Into::New);
  if (Op(pair.a, pair.b).is_active()) throw Error("its gradient is not modelled");
  return elementwise("polar", pair.a, pair.b, complex_of(pair.dtype));
}

constexpr auto kArithmeticRules = std::to_array<Rule>({
    {"add radd", "input other alpha", add_rule<false>},
    {"add_ iadd", "input other alpha", add_rule<false, Into::First>},
    {"sub subtract", "input other alpha", add_rule<true>},
    {"sub_ isub", "input other alpha", add_rule<true, Into::First>},
    {"rsub", "input other", reflected<add_rule<true>>},
    {"mul multiply rmul", "input other", mul_rule<>},
    {"mul_ imul", "input other", mul_rule<Into::First>},
    {"div divide truediv true_divide", "input other rounding_mode", div_rule<>},
    {"div_ itruediv idiv", "input other rounding_mode", div_rule<Into::First>},
    {"rtruediv rdiv", "input other", rtruediv_rule},
    {"floordiv floor_divide", "input other", floor_divide_rule<>},
    {"ifloordiv floor_divide_", "input other", floor_divide_rule<Into::First>},
    {"rfloordiv", "input other", reflected<floor_divide_rule<>>},
    {"mod remainder fmod", "input other", remainder_rule<>},
    {"imod remainder_", "input other", remainder_rule<Into::First>},
    {"rmod", "input other", reflected<remainder_rule<>>},
    {"pow", "input exponent", pow_rule<>},
    {"pow_ ipow", "input exponent", pow_rule<Into::First>},
    {"rpow", "input other", reflected<pow_rule<>>},
    {"logaddexp", "input other", logaddexp_rule},
    {"eq ne lt le gt ge not_equal less less_equal greater greater_equal logical_and logical_or "
     "logical_xor",
     "input other", compare_rule},
    {"and or xor ror rxor lshift rshift bitwise_and bitwise_or bitwise_xor", "input other",
     bitwise_rule<>},
    {"iand ior ixor bitwise_and_ bitwise_or_ logical_and_ logical_or_", "input other",
     bitwise_rule<Into::First>},
    {"addcmul", "input tensor1 tensor2 value", addcmul_rule},
    {"lerp", "input end weight", lerp_rule},
    {"polar", "abs angle", polar_rule},
});

}  // namespace

Rules arithmetic_rules() { return kArithmeticRules; }

Tensor operator+(const Tensor& a, const Tensor& b) {
  return sum_of(a, b, result_type(a, b), Into::New, 0);
}
Tensor add_scalar(const Tensor& x) { return sum_of(x, {}, x.dtype(), Into::New, 0); }
Tensor add_into(const Tensor& sum, const Tensor& x) {
  return sum_of(sum, x, sum.dtype(), Into::First, 0);
}
Tensor subtract(const Tensor& a, const Tensor& b) {
  return sum_of(a, b, result_type(a, b), Into::New, 1);
}
Tensor operator*(const Tensor& a, const Tensor& b) {
  return product_of(a, b, result_type(a, b), Into::New);
}
Tensor multiply_into(const Tensor& x, const Tensor& y) {
  return product_of(x, y, x.dtype(), Into::First);
}
Tensor divide(const Tensor& a, const Tensor& b) {
  return quotient_of(a, b, floating(result_type(a, b)), Into::New);
}

}  // namespace dryfit::sim
