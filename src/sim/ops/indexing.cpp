// Follows ATen/native/TensorAdvancedIndexing.cpp and cuda/Indexing.cu.

#include "sim/ops/indexing.h"

#include <algorithm>
#include <bit>

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

bool is_mask(const Tensor& index) {
  return index && (index.dtype() == DType::Bool || index.dtype() == DType::UInt8);
}

// The sizes of x[indices], before anything is allocated.
struct Selection {
  Shape order;      // of x's dimensions, with the indexed ones first unless they are adjacent
  int before = 0;   // how many come before the indexed ones
  int indexed = 0;  // how many those are
  Shape common;     // what the indices broadcast to, which takes their place
  Shape shape;      // the result's
  bool masks = false;
};

// `count` is how many elements the masks select, where that is known.
Selection selection_of(const Shape& shape, const Tensors& indices,
                       std::optional<std::int64_t> count = std::nullopt) {
  Selection selection;
  Shape indexed;
  std::int64_t most = kLargestTensor;
  int dim = 0;
  for (const Tensor& index : indices) {
    const int covered = is_mask(index) ? index.rank() : 1;
    if (covered == 0) throw Error("a mask that is a scalar is not modelled");
    if (dim + covered > shape.rank())
      throw Error("too many indices for {} dimensions", shape.rank());
    for (int own = 0; own < covered; ++own, ++dim) {
      if (is_mask(index) && index.size(own) != shape[dim])
        throw Error("a mask has {} elements where the tensor has {}", index.size(own), shape[dim]);
      if (index) indexed.push_back(dim);
    }
    if (is_mask(index)) {
      selection.masks = true;
      most = std::min(most, index.numel());
    } else if (index) {
      if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32)
        throw Error("a tensor of {} is no index", name_of(index.dtype()));
      selection.common = broadcast(selection.common, index.shape());
    }
  }
  if (indexed.rank() == 0) throw Error("expected an index");
  if (selection.masks && (selection.common.rank() == 0 || selection.common[-1] == 1))
    selection.common = broadcast(selection.common, {std::min(count.value_or(most), most)});

  selection.indexed = indexed.rank();
  const bool adjacent = indexed[-1] - indexed[0] + 1 == indexed.rank();
  selection.before = adjacent ? static_cast<int>(indexed[0]) : 0;
  if (!adjacent) selection.order = indexed;
  for (dim = 0; dim < shape.rank(); ++dim) {
    if (adjacent || std::ranges::count(indexed, dim) == 0) selection.order.push_back(dim);
  }
  for (int place = 0; place < shape.rank(); ++place) {
    if (place == selection.before) {
      for (const std::int64_t size : selection.common) selection.shape.push_back(size);
    } else if (place < selection.before || place >= selection.before + selection.indexed) {
      selection.shape.push_back(shape[static_cast<int>(selection.order[place])]);
    }
  }
  return selection;
}

// expandTensors: an index of 64-bit integers for each indexed dimension, all of the common shape.
Tensors integer_indices(const Tensors& indices, const Selection& selection) {
  Tensors integers;
  for (const Tensor& index : indices) {
    if (is_mask(index)) {
      integers.insert(integers.end(), index.rank(),
                      select(nonzero(index, selection.common[-1]), 1));
    } else if (index) {
      integers.push_back(index);
    }
  }
  for (Tensor& index : integers) {
    index = alias(index, expanded_layout(index.layout(), selection.common));
    index = to(index, DType::Int64);
  }
  return integers;
}

// AdvancedIndex: the kernel wants the same strides of all.
Tensors kernel_indices(const Tensors& indices, const Selection& selection) {
  Tensors integers = integer_indices(indices, selection);
  const auto differs = [&](const Tensor& index) {
    return index.layout().strides != integers[0].layout().strides;
  };
  if (std::ranges::any_of(integers, differs)) {
    for (Tensor& index : integers) index = contiguous(index);
  }
  return integers;
}

Tensor run_index(const Tensor& x, const Tensors& indices, const Selection& selection) {
  const Tensors integers = kernel_indices(indices, selection);
  // The result is laid out as an elementwise one, of `x` restrided and of the indices.
  Layout source = {selection.shape, selection.shape};
  Shape padded = selection.shape;
  for (int dim = 0; dim < selection.shape.rank(); ++dim) {
    const int own = dim - selection.before;
    const bool is_indexed = own >= 0 && own < selection.common.rank();
    const int place = own < 0 ? dim : dim - selection.common.rank() + selection.indexed;
    source.strides[dim] =
        is_indexed ? 0 : x.layout().strides[static_cast<int>(selection.order[place])];
    if (!is_indexed) padded[dim] = 1;
  }
  const Layout places = viewed_layout(integers[0].layout(), padded).value_or(source);
  Tensor result = empty("index", pointwise_layout(source, places), x.dtype());
  launch("index", {&x, &integers[0]}, {&result});
  return result;
}

// index_put_with_sort_kernel, which sorts the places so that each is summed by one warp.
void run_accumulation(const Tensor& x, const Tensors& indices, const Tensor& values,
                      const Selection& selection) {
  const Tensor whole = contiguous(detach(x));
  Tensor places;
  for (const Tensor& index : integer_indices(indices, selection)) {
    const Tensor offsets = pointwise("index", pointwise("remainder", index));
    if (!places) places = offsets;
  }
  const Tensor addends =
      values ? contiguous(alias(values, expanded_layout(values.layout(), selection.shape)))
             : filled("fill", selection.shape, x.dtype());
  if (addends.numel() == 0) return;
  const Tensor target = contiguous(permute(whole, selection.order));
  places = reshape(places, {places.numel()});
  const Tensor sorted = empty_like("sorted indices", places);
  const Tensor origins = empty_like("sorted indices", places);
  {
    const Tensor range = filled("sorted indices", places.shape(), DType::Int64);
    const std::int64_t slice = addends.numel() / places.numel();
    const auto slices =
        static_cast<std::uint64_t>(std::max<std::int64_t>(x.numel() - 1, 0) / slice);
    scratch("sort buffer", radix_sort_bytes(places.numel(), size_of(DType::Int64),
                                            static_cast<int>(std::bit_width(slices))));
  }
  launch("index_put", {&addends, &sorted, &origins}, {&target});
}

// _index_put_impl_.
void run_index_put(const Tensor& x, const Tensors& indices, const Tensor& values,
                   const Selection& selection, bool accumulates) {
  if (accumulates) return run_accumulation(x, indices, values, selection);
  // A number goes in by masked_fill_.
  const bool fills =
      !values && selection.masks && std::ranges::count_if(indices, &Tensor::operator bool) == 1;
  const Tensors integers = fills ? Tensors(1) : kernel_indices(indices, selection);
  launch("index_put", {&values, &integers[0]}, {&x});
}

Tensors saved_indices(const Node& node) {
  Tensors indices;
  for (int i = 0; i < node.saved_count; ++i) indices.push_back(node.saved[i]);
  return indices;
}

// Its arguments are the last of the indices' common sizes, and whether it accumulated.
void index_put_derivative(Node& node) {
  const Tensor& grad = node.grad();
  const Tensors indices = saved_indices(node);
  const Selection selection = selection_of(grad.shape(), indices, node.arguments[0]);
  if (node.needs(0) && node.arguments[1] != 0) {
    node.input_grads[0] = grad;
  } else if (node.needs(0)) {
    const Tensor zeros =
        node.arguments[2] != 0 ? filled("zeros", node.sizes, grad.dtype()) : Tensor();
    node.input_grads[0] = pointwise("grad", grad);
    run_index_put(node.input_grads[0], indices, zeros, selection, false);
  }
  if (node.needs(1)) node.input_grads[1] = run_index(grad, indices, selection);
}

std::int64_t last_size(const Shape& shape) { return shape.rank() > 0 ? shape[-1] : 1; }

Tensor put(const Tensor& x, const Tensors& indices, const Tensor& values, bool accumulates,
           bool copies) {
  Selection selection = selection_of(x.shape(), indices);
  if (values) {
    if (values.dtype() != x.dtype())
      throw Error("values of {} do not go into {}", name_of(values.dtype()), name_of(x.dtype()));
    // A mask selects as many elements as there are values for.
    const int dim = selection.before + selection.common.rank() - 1 - selection.shape.rank();
    if (selection.masks && -dim <= values.rank() && values.size(dim) != 1)
      selection = selection_of(x.shape(), indices, values.size(dim));
    check_expands(values.shape(), selection.shape);
  }
  Op op(x, values);
  for (const Tensor& index : indices) op.save(index);
  if (values) op.note(values.shape());
  const Tensor target = copies ? pointwise("index_put", x) : x;
  run_index_put(target, indices, values, selection, accumulates);
  const std::int64_t count = last_size(selection.common);
  const bool has_values = static_cast<bool>(values);
  return copies ? op.done(target, index_put_derivative, count, accumulates, has_values)
                : op.done_in_place(x, index_put_derivative, count, accumulates, has_values);
}

}  // namespace

Tensor nonzero(const Tensor& x, std::int64_t count) {
  Tensor places = empty("nonzero", Layout{{count, x.rank()}, {1, count}}, DType::Int64);
  launch("nonzero", {&x}, {&places});
  return places;
}

Tensor masked_elements(const Tensor& x, const Tensor& mask, std::int64_t count) {
  const Tensor places = nonzero(alias(mask, expanded_layout(mask.layout(), x.shape())), count);
  return compute("masked_select", {count}, x.dtype(), {&x, &places});
}

Tensor index(const Tensor& x, const Tensors& indices) {
  const Selection selection = selection_of(x.shape(), indices);
  Op op(x);
  for (const Tensor& each : indices) op.save(each);
  return op.done(run_index(x, indices, selection), [](Node& node) {
    const Tensors saved = saved_indices(node);
    const Shape& shape = node.input(0).shape;
    node.input_grads[0] = filled("zero-padded grad", shape, node.input(0).dtype);
    run_accumulation(node.input_grads[0], saved, node.grad(), selection_of(shape, saved));
  });
}

Tensor index_put_into(const Tensor& x, const Tensors& indices, const Tensor& values,
                      bool accumulates) {
  return put(x, indices, values, accumulates, /*copies=*/false);
}

Tensor index_put(const Tensor& x, const Tensors& indices, const Tensor& values, bool accumulates) {
  return put(x, indices, values, accumulates, /*copies=*/true);
}

}  // namespace dryfit::sim
