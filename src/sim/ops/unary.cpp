// Functions of one tensor. Their derivatives follow PyTorch's derivatives.yaml.

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// PyTorch does not fuse a derivative's formula, and holds each of its terms until the end.
void chain_rule(Node& node) {
  std::array<Tensor, 5> terms;
  const Tensor* slope = &node.saved[0];
  for (int i = 0; i < node.argument(0); ++i) slope = &(terms[i] = pointwise("slope", *slope));
  node.input_grads[0] = pointwise("grad", node.grad(), *slope, node.grad().dtype());
}

void erf_derivative(Node& node) {
  std::array<Tensor, 4> terms;
  for (Tensor& term : terms) term = pointwise("slope", node.saved[0]);
  node.input_grads[0] = elementwise("grad", terms.back(), node.grad());
}

void logsigmoid_derivative(Node& node) {
  const Tensor& grad = node.grad();
  node.input_grads[0] = pointwise("grad", grad);
  launch("grad", {&node.saved[0]}, {&node.input_grads[0]});
}

Tensor is_finite(const Tensor& x) {
  if (!is_floating(x.dtype())) return compared(x);
  const Tensor magnitude = pointwise("abs", x);
  const Tensor bounded = compared(magnitude);
  const Tensor is_number = compared(x);
  return compared(is_number, bounded);
}

Tensor is_infinite(const Tensor& x) {
  return compared(is_floating(x.dtype()) ? pointwise("abs", x) : x);
}

void nan_to_num_derivative(Node& node) {
  const Tensor finite = is_finite(node.saved[0]);
  node.input_grads[0] = elementwise("grad", node.grad(), finite);
}

enum class Keeps : std::uint8_t {
  Nothing,
  Input,
  Result,
  Either,  // the input, or the result where that has overwritten it
};

enum class Gives : std::uint8_t {
  Same,
  Float,  // of an integer too
  Wide,   // likewise, and autocast runs it in fp32
};

struct Unary {
  const char* name;
  Gives gives;
  Keeps keeps;
  int terms = 0;  // tensors that the derivative makes on the way to the gradient
  Derivative derivative = chain_rule;
};

Tensor applied(const Unary& function, const Tensor& given, Into into = Into::New) {
  const bool widens = function.gives == Gives::Wide && into == Into::New;
  const Tensor x = widens ? Autocast::widened(given) : given;
  const Keeps either = into == Into::New ? Keeps::Input : Keeps::Result;
  const Keeps keeps = function.keeps == Keeps::Either ? either : function.keeps;
  const DType dtype = function.gives == Gives::Same ? x.dtype() : floating(x.dtype());
  Op op(x);
  if (keeps == Keeps::Input) op.save(original(op, x, into));
  return finish(op, {function.name, dtype, into, keeps == Keeps::Result}, x, {},
                function.derivative, function.terms);
}

constexpr Unary kAbs = {"abs", Gives::Same, Keeps::Input, 1};
constexpr Unary kAcos = {"acos", Gives::Wide, Keeps::Input, 5};
constexpr Unary kAsinh = {"asinh", Gives::Float, Keeps::Input, 3};
constexpr Unary kAtan = {"atan", Gives::Float, Keeps::Input, 2};
constexpr Unary kCos = {"cos", Gives::Float, Keeps::Input, 2};
constexpr Unary kCosh = {"cosh", Gives::Wide, Keeps::Input, 1};
constexpr Unary kElu = {"elu", Gives::Same, Keeps::Either};
constexpr Unary kErf = {"erf", Gives::Float, Keeps::Input, 0, erf_derivative};
constexpr Unary kErfinv = {"erfinv", Gives::Wide, Keeps::Input, 4};
constexpr Unary kExp = {"exp", Gives::Wide, Keeps::Result};
constexpr Unary kExp2 = {"exp2", Gives::Float, Keeps::Result, 1};
constexpr Unary kExpm1 = {"expm1", Gives::Wide, Keeps::Result, 1};
constexpr Unary kGelu = {"gelu", Gives::Same, Keeps::Input};
constexpr Unary kHardswish = {"hardswish", Gives::Same, Keeps::Input};
constexpr Unary kHardtanh = {"hardtanh", Gives::Same, Keeps::Input};
constexpr Unary kLeakyRelu = {"leaky_relu", Gives::Same, Keeps::Either};
constexpr Unary kLog = {"log", Gives::Wide, Keeps::Input};
constexpr Unary kLogOfTerm = {"log", Gives::Wide, Keeps::Input, 1};
constexpr Unary kLogit = {"logit", Gives::Float, Keeps::Input};
constexpr Unary kLogsigmoid = {"logsigmoid", Gives::Same, Keeps::Input, 0, logsigmoid_derivative};
constexpr Unary kMish = {"mish", Gives::Same, Keeps::Input};
constexpr Unary kNanToNum = {"nan_to_num", Gives::Same, Keeps::Input, 0, nan_to_num_derivative};
constexpr Unary kPow = {"pow", Gives::Wide, Keeps::Input, 2};
constexpr Unary kReciprocal = {"reciprocal", Gives::Wide, Keeps::Result, 2};
constexpr Unary kRelu = {"relu", Gives::Same, Keeps::Result};
constexpr Unary kRound = {"round", Gives::Same, Keeps::Nothing, 0, zero_gradient};
constexpr Unary kRsqrt = {"rsqrt", Gives::Wide, Keeps::Result, 2};
constexpr Unary kSigmoid = {"sigmoid", Gives::Float, Keeps::Result};
constexpr Unary kSilu = {"silu", Gives::Same, Keeps::Input};
constexpr Unary kSin = {"sin", Gives::Float, Keeps::Input, 1};
constexpr Unary kSoftplus = {"softplus", Gives::Wide, Keeps::Input};
constexpr Unary kSqrt = {"sqrt", Gives::Float, Keeps::Result, 1};
constexpr Unary kTan = {"tan", Gives::Wide, Keeps::Result, 2};
constexpr Unary kTanh = {"tanh", Gives::Float, Keeps::Result};
// The gradient is one kernel's work on the result's.
constexpr Unary kScale = {"mul", Gives::Same, Keeps::Nothing, 0, zero_gradient};

const Tensor& real_input(Arguments a) {
  if (is_complex(a[0].tensor().dtype())) throw Error("it is not modelled for complex numbers");
  return a[0].tensor();
}

template <const Unary& Function, Into Where = Into::New>
Value unary(Arguments a) {
  const Tensor& x = real_input(a);
  check_operands(x, {}, Function.gives == Gives::Same ? x.dtype() : floating(x.dtype()), Where);
  return applied(Function, x, Where);
}

// Its last parameter is `inplace`.
template <const Unary& Function>
Value activation(Arguments a) {
  return applied(Function, real_input(a), flag_from(a.back()) ? Into::First : Into::New);
}

Value glu_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank(), -1);
  if (x.rank() == 0 || x.size(dim) % 2 != 0) throw Error("the dimension's size must be even");
  Op op(x);
  op.save(x);
  const Tensor half = alias(x, {x.shape().with(dim, x.size(dim) / 2), x.layout().strides});
  return op.done(pointwise("glu", half), [](Node& node) {
    const Tensor& input = node.saved[0];
    node.input_grads[0] = compute("grad", input.shape(), input.dtype(), {&node.grad(), &input});
  });
}

Value square_rule(Arguments a) { return pow(real_input(a)); }

constexpr auto kUnaryRules = std::to_array<Rule>({
    {"abs absolute", "input", unary<kAbs>},
    {"abs_", "input", unary<kAbs, Into::First>},
    {"acos arccos", "input", unary<kAcos>},
    {"asinh arcsinh", "input", unary<kAsinh>},
    {"atan arctan", "input", unary<kAtan>},
    {"cos", "input", unary<kCos>},
    {"cosh sinh", "input", unary<kCosh>},
    {"elu", "input alpha inplace", activation<kElu>},
    {"erf special_erf", "input", unary<kErf>},
    {"erfinv", "input", unary<kErfinv>},
    {"exp", "input", unary<kExp>},
    {"exp_", "input", unary<kExp, Into::First>},
    {"exp2", "input", unary<kExp2>},
    {"expm1 special_expm1", "input", unary<kExpm1>},
    {"floor ceil round trunc sign", "input decimals", unary<kRound>},
    {"floor_ ceil_ round_", "input", unary<kRound, Into::First>},
    {"gelu", "input approximate", unary<kGelu>},
    {"glu", "input dim", glu_rule},
    {"hardswish hardsigmoid", "input inplace", activation<kHardswish>},
    {"hardtanh", "input min_val max_val inplace", activation<kHardtanh>},
    {"isfinite", "input", [](Arguments a) -> Value { return is_finite(real_input(a)); }},
    {"isinf", "input", [](Arguments a) -> Value { return is_infinite(real_input(a)); }},
    {"isnan isneginf isposinf logical_not", "input",
     [](Arguments a) -> Value { return compared(a[0].tensor()); }},
    {"invert bitwise_not", "input",
     [](Arguments a) -> Value { return pointwise("not", a[0].tensor()); }},
    {"leaky_relu", "input negative_slope inplace", activation<kLeakyRelu>},
    {"log", "input", unary<kLog>},
    {"log_", "input", unary<kLog, Into::First>},
    {"log1p log2 log10", "input", unary<kLogOfTerm>},
    {"logit special_logit", "input eps", unary<kLogit>},
    {"logsigmoid log_sigmoid", "input", unary<kLogsigmoid>},
    {"mish", "input inplace", activation<kMish>},
    {"nan_to_num", "input nan posinf neginf", unary<kNanToNum>},
    {"neg negative", "input", [](Arguments a) -> Value { return scale(a[0].tensor()); }},
    {"neg_", "input", unary<kScale, Into::First>},
    {"pos positive", "input", [](Arguments a) -> Value { return a[0].tensor(); }},
    {"reciprocal", "input", unary<kReciprocal>},
    {"relu", "input inplace", activation<kRelu>},
    {"relu_", "input", unary<kRelu, Into::First>},
    {"relu6", "input inplace", activation<kHardtanh>},
    {"rsqrt", "input", unary<kRsqrt>},
    {"sigmoid special_expit", "input", unary<kSigmoid>},
    {"sigmoid_", "input", unary<kSigmoid, Into::First>},
    {"silu", "input inplace", activation<kSilu>},
    {"sin", "input", unary<kSin>},
    {"softplus", "input beta threshold", unary<kSoftplus>},
    {"sqrt", "input", unary<kSqrt>},
    {"sqrt_", "input", unary<kSqrt, Into::First>},
    {"square", "input", square_rule},
    {"tan", "input", unary<kTan>},
    {"tanh", "input", unary<kTanh>},
    {"tanh_", "input", unary<kTanh, Into::First>},
});

}  // namespace

Rules unary_rules() { return kUnaryRules; }

Tensor abs(const Tensor& x) { return applied(kAbs, x); }
Tensor gelu(const Tensor& x) { return applied(kGelu, x); }
Tensor pow(const Tensor& x) { return pow(x, Into::New); }
Tensor pow(const Tensor& x, Into into) {
  return is_differentiable(x.dtype()) ? applied(kPow, x, into) : applied(kScale, x, into);
}
Tensor reciprocal(const Tensor& x) { return applied(kReciprocal, x); }
Tensor relu(const Tensor& x) { return applied(kRelu, x); }
Tensor rsqrt(const Tensor& x) { return applied(kRsqrt, x); }
Tensor scale(const Tensor& x) { return applied(kScale, x); }
Tensor silu(const Tensor& x) { return applied(kSilu, x); }
Tensor tanh(const Tensor& x) { return applied(kTanh, x); }

}  // namespace dryfit::sim
