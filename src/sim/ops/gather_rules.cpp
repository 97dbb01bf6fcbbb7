// Functions that read or write the elements that an index or a mask names.

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/ops/indexing.h"
#include "sim/ops/rules.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// Whether an operator writes into its first operand, or into a copy.
enum class Writes : std::uint8_t { Copy, InPlace };

const Tensor& integers_in(const Value& value) {
  const DType dtype = value.tensor().dtype();
  if (dtype != DType::Int64 && dtype != DType::Int32)
    throw Error("a tensor of {} is no index", name_of(dtype));
  return value.tensor();
}

const Tensor& mask_in(const Value& value) {
  if (value.tensor().dtype() != DType::Bool) throw Error("expected a mask");
  return value.tensor();
}

void check_same_dtype(const Tensor& x, const Tensor& source) {
  if (source && source.dtype() != x.dtype())
    throw Error("values of {} do not go into {}", name_of(source.dtype()), name_of(x.dtype()));
}

// Autocast's `promote` policy. The last operand is cast first.
void widen_to_common(Tensor& x, Tensor& source) {
  if (!state().autocast || !source || !is_floating(x.dtype()) || !is_floating(source.dtype()))
    return;
  if (x.dtype() != DType::Float32 && source.dtype() != DType::Float32) return;
  source = to(source, DType::Float32);
  x = to(x, DType::Float32);
}

Tensor target_of(const char* name, const Tensor& x, Writes writes) {
  return writes == Writes::InPlace ? x : compute(name, x.shape(), x.dtype(), {&x});
}

Tensor written(Op& op, const Tensor& target, Writes writes, Derivative derivative) {
  return writes == Writes::InPlace ? op.done_in_place(target, derivative)
                                   : op.done(target, derivative);
}

void scattered_into_zeros(Node& node) {
  node.input_grads[0] = compute("zero-padded grad", node.input(0).shape, node.grad().dtype(),
                                {&node.grad(), &node.saved[0]});
}

// `index` must lie within `x`, except along `dim`.
void check_within(const Tensor& index, const Tensor& x, std::optional<int> dim) {
  if (std::max(index.rank(), 1) != std::max(x.rank(), 1))
    throw Error("the index has {} dimensions, and the tensor {}", index.rank(), x.rank());
  for (int other = 0; other < std::min(index.rank(), x.rank()); ++other) {
    if (other != dim && index.size(other) > x.size(other))
      throw Error("the index is larger than the tensor in dimension {}", other);
  }
}

Tensor gathered(const Tensor& x, int dim, const Tensor& index) {
  check_within(index, x, dim);
  Op op(x);
  op.save(index);
  op.save(x);
  return op.done(compute("gather", index.shape(), x.dtype(), {&x, &index}), scattered_into_zeros);
}

Value take_along_dim_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Tensor& index = integers_in(a[1]);
  if (a[2].is_none()) return gathered(reshape(x, {x.numel()}), 0, reshape(index, {index.numel()}));
  if (x.rank() == 0 || index.rank() != x.rank()) throw Error("expected as many dimensions of both");
  const int dim = dim_from(a[2], x.rank());
  const Shape common = broadcast(x.shape().with(dim, 1), index.shape().with(dim, 1));
  const Tensor places = expand(index, common.with(dim, index.size(dim)));
  const Tensor input = expand(x, common.with(dim, x.size(dim)));
  return gathered(input, dim, pointwise("remainder", places));
}

Tensor selected_along(const Tensor& x, int dim, const Tensor& index) {
  if (index.rank() > 1) throw Error("expected an index of one dimension");
  Op op(x);
  op.save(index);
  const Shape shape = x.rank() > 0 ? x.shape().with(dim, index.numel()) : Shape();
  return op.done(compute("index_select", shape, x.dtype(), {&x, &index}), scattered_into_zeros);
}

template <Writes kWrites, bool kAdds>
Value scatter_rule(Arguments a) {
  Tensor x = a[0].tensor();
  const Tensor& index = integers_in(a[2]);
  Tensor source = kAdds ? a[3].tensor() : values_from(a[3]);
  if (kAdds && kWrites == Writes::Copy) widen_to_common(x, source);
  check_within(index, x, dim_from(a[1], x.rank()));
  if (source) check_within(index, source, std::nullopt);
  check_same_dtype(x, source);
  if (source.requires_grad() && source.shape() != index.shape())
    throw Error("a source that is larger than the index has no gradient");
  Op op(x, source);
  op.save(index);
  const Tensor target = target_of("scatter", x, kWrites);
  launch("scatter", {&source, &index}, {&target});
  return written(op, target, kWrites, [](Node& node) {
    const Tensor& grad = node.grad();
    if (node.needs(0)) node.input_grads[0] = kAdds ? grad : target_of("grad", grad, Writes::Copy);
    if (node.needs(1))
      node.input_grads[1] = compute("grad", node.input(1).shape, grad.dtype(), {&grad});
  });
}

// index_add, index_copy or index_fill.
template <Writes kWrites, bool kAdds>
Value index_write_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const int dim = dim_from(a[1], x.rank());
  const Tensor& index = integers_in(a[2]);
  const Tensor source = kAdds ? a[3].tensor() : values_from(a[3]);
  if (x.rank() == 0 || index.rank() > 1) throw Error("expected a tensor and a row of indices");
  if (source && source.shape() != x.shape().with(dim, index.numel()))
    throw Error("the source's sizes are not those of the part that the index names");
  check_same_dtype(x, source);
  Op op(x, source);
  op.save(index);
  op.save_if(source.requires_grad(), source);
  const bool clones = kWrites == Writes::Copy && !source;
  const Tensor target = clones ? pointwise("index_fill", x) : target_of("index_add", x, kWrites);
  launch("index_add", {&source, &index}, {&target});
  const Derivative derivative = [](Node& node) {
    const Tensor& grad = node.grad();
    if (node.needs(0)) node.input_grads[0] = kAdds ? grad : pointwise("grad", grad);
    if (!node.needs(1)) return;
    node.input_grads[1] = compute("grad", node.input(1).shape, grad.dtype(), {&grad});
  };
  return written(op, target, kWrites, derivative);
}

template <Writes kWrites>
Value index_put_rule(Arguments a) {
  Tensors indices;
  for (const Value& index : a[1].list()) indices.push_back(index.tensor_or_none());
  Tensor x = a[0].tensor();
  Tensor values = a[2].tensor();
  if (kWrites == Writes::InPlace) return index_put_into(x, indices, values, flag_from(a[3]));
  widen_to_common(x, values);
  return index_put(x, indices, values, flag_from(a[3]));
}

// masked_scatter__cuda finds each element's place by a running sum over the whole mask.
void run_masked_scatter(const Tensor& target, const Tensor& mask, const Tensor& source) {
  const Tensor sums = empty("mask's running sum", target.shape(), DType::Int64);
  const Tensor flags = contiguous(alias(mask, expanded_layout(mask.layout(), target.shape())));
  launch("cumsum", {&flags}, {&sums});
  const Tensor values = contiguous(detach(source));
  launch("masked_scatter", {&values, &flags, &sums}, {&target});
}

// The mask is taken to select as many elements as the source has.
template <Writes kWrites>
Value masked_scatter_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Tensor& mask = mask_in(a[1]);
  const Tensor& source = a[2].tensor();
  check_same_dtype(x, source);
  const Shape shape = kWrites == Writes::Copy ? broadcast(x.shape(), mask.shape()) : x.shape();
  check_expands(mask.shape(), shape);
  Op op(x, source);
  op.save(mask);
  const Tensor target =
      kWrites == Writes::InPlace ? x : compute("masked_scatter", shape, x.dtype(), {&x});
  run_masked_scatter(target, mask, source);
  return written(op, target, kWrites, [](Node& node) {
    const Tensor& grad = node.grad();
    if (node.needs(0)) node.input_grads[0] = target_of("grad", grad, Writes::Copy);
    if (!node.needs(1)) return;
    const Shape& whole = node.input(1).shape;
    Tensor taken = masked_elements(grad, node.saved[0], std::min(whole.numel(), grad.numel()));
    if (const std::int64_t unused = whole.numel() - taken.numel(); unused > 0)
      taken = cat(0, taken, filled("zeros", {unused}, grad.dtype()));
    node.input_grads[1] = reshape(taken, whole);
  });
}

Value masked_select_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const Tensor& mask = mask_in(a[1]);
  const Shape shape = broadcast(x.shape(), mask.shape());
  Op op(x);
  op.save(mask);
  op.save(x);
  op.note(shape);
  const Tensor input = alias(x, expanded_layout(x.layout(), shape));
  return op.done(masked_elements(input, mask, shape.numel()), [](Node& node) {
    node.input_grads[0] = pointwise("zero-padded grad", expand(node.saved[1], node.sizes));
    run_masked_scatter(node.input_grads[0], node.saved[0], node.grad());
  });
}

Value nonzero_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (!flag_from(a[1])) return nonzero(x, x.numel());
  return list_of(unbind(nonzero(x.rank() > 0 ? x : reshape(detach(x), {1}), x.numel()), 1));
}

Value one_hot_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  if (x.dtype() != DType::Int64) throw Error("expected a tensor of int64");
  if (a[1].integer_or(-1) < 1) throw Error("the number of classes depends on values");
  return compute("one_hot", x.shape().inserted(-1, a[1].integer()), DType::Int64, {&x});
}

Value repeat_interleave_rule(Arguments a) {
  const Tensor& given = a[0].tensor();
  const Tensor x = a[2].is_none() ? flatten(given) : given;
  if (x.rank() == 0) throw Error("a scalar has no dimension to repeat along");
  const int dim = dim_from(a[2], x.rank(), 0);
  if (const Tensor* counts = a[1].as<Tensor>()) {
    if (a[3].is_none()) throw Error("the size of the result depends on values");
    Tensor places = filled("index", shape_from(a[3].integer()), integers_in(*counts).dtype());
    return selected_along(x, dim, places);
  }
  const Tensor column = unsqueeze(x, dim + 1);
  const Shape shape = column.shape().with(dim + 1, shape_from(a[1].integer())[0]);
  const Tensor wide = expand(column, shape);
  return flatten(copy_as("repeat_interleave", wide, contiguous_layout(shape), x.dtype()), dim,
                 dim + 1);
}

constexpr Rule kGatherRules[] = {
    {"gather", "input dim index",
     [](Arguments a) -> Value {
       return gathered(a[0].tensor(), dim_from(a[1], a[0].tensor().rank()), integers_in(a[2]));
     }},
    {"take_along_dim", "input indices dim", take_along_dim_rule},
    {"index_select", "input dim index",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       return selected_along(x, dim_from(a[1], x.rank()), integers_in(a[2]));
     }},
    {"repeat_interleave", "input repeats dim|axis output_size", repeat_interleave_rule},
    {"scatter", "input dim index src|value", scatter_rule<Writes::Copy, false>},
    {"scatter_", "input dim index src|value", scatter_rule<Writes::InPlace, false>},
    {"scatter_add", "input dim index src", scatter_rule<Writes::Copy, true>},
    {"scatter_add_", "input dim index src", scatter_rule<Writes::InPlace, true>},
    {"index_add", "input dim index source", index_write_rule<Writes::Copy, true>},
    {"index_add_", "input dim index source", index_write_rule<Writes::InPlace, true>},
    {"index_copy index_fill", "input dim index source|value",
     index_write_rule<Writes::Copy, false>},
    {"index_copy_ index_fill_", "input dim index source|value",
     index_write_rule<Writes::InPlace, false>},
    {"index_put", "input indices values accumulate", index_put_rule<Writes::Copy>},
    {"index_put_", "input indices values accumulate", index_put_rule<Writes::InPlace>},
    {"masked_scatter", "input mask source|tensor", masked_scatter_rule<Writes::Copy>},
    {"masked_scatter_", "input mask source|tensor", masked_scatter_rule<Writes::InPlace>},
    {"masked_select", "input mask", masked_select_rule},
    {"nonzero argwhere", "input as_tuple", nonzero_rule},
    {"one_hot", "tensor|input num_classes", one_hot_rule},
};

}  // namespace

Rules gather_rules() { return kGatherRules; }

}  // namespace dryfit::sim
