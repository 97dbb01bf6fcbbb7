// Python's x[...], as in ATen/TensorIndexing.h. A list of subscripts is a tuple, and a list inside
// it an index.

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/ops/indexing.h"
#include "sim/ops/rules.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// What is left of a tensor after numbers and slices, and the tensors that then index it.
struct Subscripted {
  Tensor view;
  Tensors indices;
};

int dims_taken_by(const Value& subscript) {
  if (subscript.is_none() || subscript.as<Ellipsis>() != nullptr) return 0;
  const Tensor* index = subscript.as<Tensor>();
  const bool masks =
      index != nullptr && (index->dtype() == DType::Bool || index->dtype() == DType::UInt8);
  return masks ? index->rank() : 1;
}

// The tensor that Python makes of nested lists.
Tensor index_from_lists(const Value& lists) {
  Shape shape;
  const Value* first = &lists;
  while (first != nullptr && first->as<List>() != nullptr) {
    shape.push_back(std::ssize(first->list()));
    first = shape[-1] > 0 ? first->list().data() : nullptr;
  }
  if (first != nullptr) first->integer();
  const bool masks = first != nullptr && first->as<bool>() != nullptr;
  return empty("index", shape, masks ? DType::Bool : DType::Int64);
}

bool is_number(const Value& subscript) {
  const Tensor* scalar = subscript.as<Tensor>();
  return subscript.as<std::int64_t>() != nullptr ||
         (scalar != nullptr && scalar->rank() == 0 && scalar->dtype() > DType::UInt8 &&
          !is_differentiable(scalar->dtype()));
}

// applySlicing.
Subscripted subscripted(const Tensor& x, const Value& given) {
  const bool is_tuple = given.as<List>() != nullptr;
  const Arguments subscripts = is_tuple ? Arguments(given.list()) : Arguments(&given, 1);
  std::int64_t left = x.rank();
  for (const Value& subscript : subscripts) left -= dims_taken_by(subscript);
  if (left < 0) throw Error("too many indices for {} dimensions", x.rank());

  Subscripted result = {x};
  Tensor& view = result.view;
  int dim = 0;
  int covered = 0;  // by the entries of `indices`
  for (const Value& subscript : subscripts) {
    if (subscript.is_none()) {
      view = unsqueeze(view, dim++);
    } else if (subscript.as<Ellipsis>() != nullptr) {
      dim += static_cast<int>(std::exchange(left, 0));
    } else if (const Slice* part = subscript.as<Slice>()) {
      const std::int64_t size = view.size(dim);
      const bool is_whole =
          part->start.value_or(0) == 0 && part->stop.value_or(size) >= size && part->step == 1;
      if (!is_whole) view = narrow(view, dim, length_of(*part, size), part->step);
      ++dim;
    } else if (is_number(subscript)) {
      check_index(subscript.as<Tensor>() != nullptr ? 0 : subscript.integer(), view.size(dim));
      view = select(view, dim);
    } else {
      result.indices.resize(result.indices.size() + dim - covered);
      result.indices.push_back(subscript.as<List>() != nullptr ? index_from_lists(subscript)
                                                               : subscript.tensor());
      covered = dim += dims_taken_by(subscript);
    }
  }
  return result;
}

Value getitem_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const auto [view, indices] = subscripted(x, a[1]);
  if (!indices.empty()) return index(view, indices);
  if (view.get() != x.get()) return view;
  // A slice that stands alone is taken even where it is the whole dimension.
  const bool has_one = a[1].as<List>() != nullptr && a[1].list().size() == 1;
  if ((has_one ? a[1].list()[0] : a[1]).as<Slice>() != nullptr) return narrow(x, 0, x.size(0));
  return Op(x).done(view_of(x, x.layout()), pass_through);
}

// slicePrefix1sSize.
Tensor without_leading_ones(const Tensor& x) {
  Shape shape = x.shape();
  while (shape.rank() > 0 && shape[0] == 1) shape = shape.without(0);
  return reshape(x, shape);
}

Value setitem_rule(Arguments a) {
  const auto [view, indices] = subscripted(a[0].tensor(), a[1]);
  Tensor values = values_from(a[2]);
  if (!indices.empty()) {
    if (values && values.rank() > 0 && values.size(0) == 1) values = without_leading_ones(values);
    index_put_into(view, indices, values, /*accumulates=*/false);
  } else if (!values) {
    fill(view);
  } else {
    if (values.shape() != view.shape()) {
      values = without_leading_ones(values);
      check_expands(values.shape(), view.shape());
      if (values.shape() != view.shape()) values = expand(values, view.shape());
    }
    copy_into(view, values);
  }
  return a[0];
}

constexpr Rule kSubscriptRules[] = {
    {"getitem", "input index", getitem_rule},
    {"setitem", "input index value", setitem_rule},
};

}  // namespace

Rules subscript_rules() { return kSubscriptRules; }

}  // namespace dryfit::sim
