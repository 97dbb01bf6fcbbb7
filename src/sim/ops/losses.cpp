// Softmax, and the losses.

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

void softmax_derivative(Node& node) {
  node.input_grads[0] = empty("grad", node.input(0).shape, node.input(0).dtype);
  const Tensor product = pointwise("mul", node.grad(), node.saved[0]);
  const Tensor rows = contiguous(product);
  launch("softmax grad", {&rows, &node.saved[0]}, {&node.input_grads[0]});
}

void log_softmax_derivative(Node& node) {
  node.input_grads[0] = empty("grad", node.input(0).shape, node.input(0).dtype);
  const Tensor rows = contiguous(node.grad());
  launch("grad", {&rows, &node.saved[0]}, {&node.input_grads[0]});
}

Tensor normalised(const char* name, const Tensor& given, std::optional<DType> dtype,
                  Derivative derivative) {
  const bool autocast = state().autocast && is_half(given.dtype());
  const DType wanted = dtype.value_or(autocast ? DType::Float32 : given.dtype());
  // Only fp16 has a kernel that widens as it reads.
  const bool widens = given.dtype() == DType::Float16 && wanted == DType::Float32;
  const Tensor x = widens ? given : to(given, wanted);
  Op op(x);
  Tensor result = empty(name, x.shape(), wanted);
  {
    const Tensor rows = contiguous(detach(x));
    launch(name, {&rows}, {&result});
  }
  op.save_result(result);
  return op.done(std::move(result), derivative);
}

Tensor log_softmax(const Tensor& x, std::optional<DType> dtype) {
  return normalised("log_softmax", x, dtype, log_softmax_derivative);
}

// F.softmax has a parameter before `dtype`, and torch.softmax has none.
template <Tensor (*Function)(const Tensor&, std::optional<DType>)>
Value softmax_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  dim_from(a[1], x.rank(), 0);
  const Value& dtype = a[2].as<DType>() != nullptr ? a[2] : a[3];
  return Function(x, dtype.is_none() ? std::nullopt : std::optional(dtype.dtype()));
}

void grad_of_input_size(Node& node) {
  for (const int i : {0, 1}) {
    if (!node.needs(i)) continue;
    const Node::Output& input = node.input(i);
    node.input_grads[i] = compute("grad", input.shape, input.dtype, {&node.grad(), &node.saved[0]});
  }
}

Tensor nll_loss(const Tensor& given, const Tensor& labels, bool reduces) {
  const Tensor log_probabilities = Autocast::widened(given);
  Op op(log_probabilities);
  op.save(log_probabilities);
  op.save(labels);
  return op.done(compute("loss", reduces ? Shape() : labels.shape(), log_probabilities.dtype(),
                         {&log_probabilities, &labels}),
                 grad_of_input_size);
}

bool reduces_loss(const Value& size_average, const Value& reduce, const Value& reduction) {
  if (!size_average.is_none() || !reduce.is_none()) return flag_from(reduce, true);
  return reduction.is_none() || reduction.text() != "none";
}

Dims class_dim(const Tensor& x) {
  if (x.rank() == 0 || !is_floating(x.dtype())) throw Error("expected a score for each class");
  return Dims().set(x.rank() == 1 ? 0 : 1);
}

void check_labels(const Tensor& x, const Tensor& labels) {
  if (labels.shape() != reduced_shape(x.shape(), class_dim(x), false))
    throw Error("expected a label for each row of scores");
}

Value nll_loss_rule(Arguments a) {
  check_labels(a[0].tensor(), a[1].tensor());
  return nll_loss(a[0].tensor(), a[1].tensor(), reduces_loss(a[3], a[5], a[6]));
}

// cross_entropy_loss_symint in ATen/native/LossNLL.cpp.
Value cross_entropy_rule(Arguments a) {
  const Tensor& logits = a[0].tensor();
  const Tensor& target = a[1].tensor();
  const Dims classes = class_dim(logits);
  const bool reduces = reduces_loss(a[3], a[5], a[6]);
  const bool smooths = !a[7].is_none() && a[7].number() != 0;
  const bool of_probabilities = target.shape() == logits.shape();
  if (of_probabilities ? smooths || !a[2].is_none() : smooths && !a[2].is_none())
    throw Error("this mix of weights, smoothing and targets is not modelled");
  if (!of_probabilities) check_labels(logits, target);
  if (state().cross_entropy != nullptr) return state().cross_entropy(logits, target);

  const Tensor log_probabilities = log_softmax(logits, logits.dtype());
  if (of_probabilities)
    return scale(sum(log_probabilities * target, reduces ? ~Dims() : classes, false));
  const Tensor loss = nll_loss(log_probabilities, target, reduces);
  if (!smooths) return loss;
  const Tensor smoothed = scale(sum(log_probabilities, classes, false));
  return scale(loss) + (reduces ? sum(smoothed, ~Dims(), false) : smoothed);
}

// The operands of a loss for each element, as autocast has them.
struct Regression {
  explicit Regression(Arguments a)
      : target(Autocast::widened(a[1].tensor())), input(Autocast::widened(a[0].tensor())) {
    const Shape shape = broadcast(input.shape(), target.shape());
    if (input.shape() != shape) input = expand(input, shape);
    if (target.shape() != shape) target = expand(target, shape);
  }

  Tensor target;
  Tensor input;
};

Tensor mean_of_losses(const Tensor& losses, bool reduces) {
  return reduces ? compute("loss", {}, losses.dtype(), {&losses}) : losses;
}

Value mse_loss_rule(Arguments a) {
  if (!a[5].is_none()) throw Error("weights are not modelled");
  const Regression operands(a);
  Op op(operands.input, operands.target);
  op.save(operands.input);
  op.save(operands.target);
  const Tensor losses = elementwise("loss", operands.input, operands.target);
  return op.done(mean_of_losses(losses, reduces_loss(a[2], a[3], a[4])), grad_of_input_size);
}

Value l1_loss_rule(Arguments a) {
  if (!a[5].is_none()) throw Error("weights are not modelled");
  const Regression operands(a);
  const Tensor difference = subtract(operands.input, operands.target);
  const Tensor losses = abs(difference);
  return reduces_loss(a[2], a[3], a[4]) ? mean(losses, ~Dims(), false) : losses;
}

Value binary_cross_entropy_rule(Arguments a) {
  const Regression operands(a);
  if (operands.target.requires_grad() || !a[2].is_none() || !a[6].is_none())
    throw Error("weights, and the target's gradient, are not modelled");
  Op op(operands.input);
  op.save(operands.input);
  op.save(operands.target);
  const Tensor logarithms = pointwise("logsigmoid", operands.input);
  const Tensor losses = pointwise("loss", operands.target);
  return op.done(mean_of_losses(losses, reduces_loss(a[3], a[4], a[5])), [](Node& node) {
    const Tensor probabilities = pointwise("sigmoid", node.saved[0]);
    node.input_grads[0] = pointwise("grad", probabilities);
    elementwise("mul", node.saved[1], node.grad());
  });
}

constexpr auto kLossRules = std::to_array<Rule>({
    {"softmax", "input dim|axis _stacklevel dtype", softmax_rule<softmax>},
    {"log_softmax", "input dim|axis _stacklevel dtype", softmax_rule<log_softmax>},
    {"nll_loss", "input target weight size_average ignore_index reduce reduction", nll_loss_rule},
    {"cross_entropy",
     "input target weight size_average ignore_index reduce reduction label_smoothing",
     cross_entropy_rule},
    {"mse_loss", "input target size_average reduce reduction weight", mse_loss_rule},
    {"l1_loss", "input target size_average reduce reduction weight", l1_loss_rule},
    {"binary_cross_entropy_with_logits",
     "input target weight size_average reduce reduction pos_weight", binary_cross_entropy_rule},
});

}  // namespace

Rules loss_rules() { return kLossRules; }

Tensor softmax(const Tensor& x, std::optional<DType> dtype) {
  return normalised("softmax", x, dtype, softmax_derivative);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  if (state().cross_entropy != nullptr) return state().cross_entropy(logits, labels);
  return nll_loss(log_softmax(logits, logits.dtype()), labels, true);
}

}  // namespace dryfit::sim
