// Convolutions, pooling and resizing. Their kernels take the channels first or last, and copy an
// operand that is laid out in any other way. One of a sequence is that of an image one row high.

#include <cmath>

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/elementwise.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

bool has_channels_last(const Tensor& x) { return suggests_channels_last(x.layout()); }

Layout image_layout(const Shape& shape, bool channels_last) {
  return channels_last ? channels_last_layout(shape) : contiguous_layout(shape);
}

// x.contiguous(memory_format), outside the graph.
Tensor in_format(const Tensor& x, bool channels_last) {
  const Layout layout = image_layout(x.shape(), channels_last);
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (x.size(dim) != 1 && x.layout().strides[dim] != layout.strides[dim])
      return copy_as("contiguous", detach(x), layout, x.dtype());
  }
  return x;
}

double convolution_flops(const Tensor& result, const Tensor& weight) {
  return 2.0 * static_cast<double>(result.numel()) *
         static_cast<double>(weight.shape().without(0).numel());
}

// The arguments say whether the channels are last, and whether the kernel is PyTorch's own for a
// depthwise convolution. Other kernels are cuDNN's.
void convolution_derivative(Node& node) {
  const bool last = node.argument(0) != 0;
  const Tensor& weight = node.saved[1];
  const Tensor input = in_format(node.saved[0], last);
  const bool grad_last =
      has_channels_last(input.rank() == 3 ? unsqueeze(node.grad(), 2) : node.grad());
  const bool copies = node.argument(1) != 0 || grad_last != last;
  Tensor grad = copies ? in_format(node.grad(), last) : node.grad();
  if (node.needs(0)) {
    node.input_grads[0] =
        empty("convolution grad", image_layout(input.shape(), last), input.dtype());
    const Tensor filters = in_format(weight, last);
    const Tensor dense = in_format(grad, last);
    launch("convolution grad", {&dense, &filters}, {&node.input_grads[0]},
           convolution_flops(grad, weight));
  }
  if (node.needs(1)) {
    const Tensor dense = in_format(grad, last);
    node.input_grads[1] =
        empty("convolution grad", image_layout(weight.shape(), last), input.dtype());
    launch("convolution grad", {&dense, &input}, {&node.input_grads[1]},
           convolution_flops(grad, weight));
  }
  grad = node.grad();
  if (node.needs(2)) node.input_grads[2] = summed("sum", grad, ~Dims().set(1), false, grad.dtype());
}

// A parameter has a value for each spatial dimension, or one for all.
Shape per_dimension(const Value& value, int dims, std::int64_t usual, std::int64_t least) {
  const Shape given = value.is_none() ? Shape{usual} : shape_from(value);
  if ((given.rank() != 1 && given.rank() != dims) || *std::ranges::min_element(given) < least)
    throw Error("expected {} sizes of at least {}", dims, least);
  Shape sizes;
  for (int dim = 0; dim < dims; ++dim) sizes.push_back(given[given.rank() == 1 ? 0 : dim]);
  return sizes;
}

struct Window {
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;
  bool ceil_mode = false;
};

Shape slid_over(Shape shape, const Window& window) {
  for (int dim = -window.size.rank(); dim < 0; ++dim) {
    const std::int64_t stride = window.stride[dim];
    const std::int64_t padded = shape[dim] + window.padding[dim];
    const std::int64_t room =
        padded + window.padding[dim] - checked_mul(window.dilation[dim], window.size[dim] - 1) - 1;
    if (room < 0) throw Error("the kernel is larger than the input");
    const bool overhangs =
        window.ceil_mode && room % stride != 0 && round_up(room, stride) < padded;
    shape[dim] = room / stride + (overhangs ? 2 : 1);
  }
  return shape;
}

const Tensor& batch_of_images(const Value& value, int dims) {
  if (value.tensor().rank() != dims + 2)
    throw Error("expected a batch with {} dimensions", dims + 2);
  return value.tensor();
}

template <int Spatial>
Value convolution_rule(Arguments a) {
  const Tensor& x = batch_of_images(a[0], Spatial);
  const Tensor& weight = batch_of_images(a[1], Spatial);
  const Tensor bias = a[2].tensor_or_none();
  if (weight.numel() == 0 || x.size(1) % weight.size(1) != 0 ||
      x.size(1) / weight.size(1) != a[6].integer_or(1) ||
      (bias && bias.shape() != Shape{weight.size(0)}))
    throw Error("the input, the weight and the bias differ in their channels");
  if (!state().autocast && (x.dtype() != weight.dtype() || (bias && bias.dtype() != x.dtype())))
    throw Error("the input, the weight and the bias differ in their dtypes");

  const bool named = a[4].as<std::string_view>() != nullptr;
  Window window = {weight.shape().without(0).without(0), per_dimension(a[3], Spatial, 1, 1),
                   per_dimension(named ? Value() : a[4], Spatial, 0, 0),
                   per_dimension(a[5], Spatial, 1, 1)};
  for (int dim = 0; named && a[4].text() == "same" && dim < Spatial; ++dim) {
    const std::int64_t reach = checked_mul(window.dilation[dim], window.size[dim] - 1);
    if (reach % 2 != 0) throw Error("padding='same' is not modelled for an even kernel");
    window.padding[dim] = reach / 2;
  }
  return convolution(x, weight, bias, slid_over(x.shape().with(1, weight.size(0)), window));
}

enum class Pooling : std::uint8_t { Average, Max, Adaptive };

void pooling_derivative(Node& node) {
  const Tensor& x = node.saved[0];
  const bool last = has_channels_last(x);
  node.input_grads[0] = empty("grad", image_layout(x.shape(), last), x.dtype());
  const Tensor input = in_format(x, last);
  const bool adaptive = static_cast<Pooling>(node.argument(0)) == Pooling::Adaptive;
  const Tensor grad = in_format(node.grad(), last && (!adaptive || has_channels_last(node.grad())));
  launch("grad", {&grad, &input}, {&node.input_grads[0]});
}

Tensor pooled(Pooling kind, const Tensor& x, const Shape& shape) {
  if (x.rank() == 3) return squeeze(pooled(kind, unsqueeze(x, 2), shape.inserted(2, 1)), 2);
  Op op(x);
  op.save(x);
  const bool last = has_channels_last(x);
  Tensor result = empty("pool", image_layout(shape, last), x.dtype());
  const Tensor indices =
      kind == Pooling::Max ? empty_like("indices", result, DType::Int64) : Tensor();
  const Tensor input = in_format(x, last);
  launch("pool", {&input}, {&result, &indices});
  op.save(indices);
  return op.done(std::move(result), pooling_derivative, static_cast<int>(kind));
}

template <Pooling Kind, int Spatial>
Value pooling_rule(Arguments a) {
  const Tensor& x = batch_of_images(a[0], Spatial);
  const bool is_max = Kind == Pooling::Max;
  if (is_max && flag_from(a[6])) throw Error("return_indices is not modelled");
  const bool has_stride = !a[2].is_none() && (a[2].as<List>() == nullptr || !a[2].list().empty());
  const Window window = {
      per_dimension(a[1], Spatial, 0, 1), per_dimension(a[has_stride ? 2 : 1], Spatial, 0, 1),
      per_dimension(a[3], Spatial, 0, 0), per_dimension(is_max ? a[4] : Value(), Spatial, 1, 1),
      flag_from(a[is_max ? 5 : 4])};
  return pooled(Kind, x, slid_over(x.shape(), window));
}

Shape with_spatial(const Shape& shape, const Shape& sizes) {
  Shape changed = shape;
  for (int dim = -sizes.rank(); dim < 0; ++dim) changed[dim] = sizes[dim];
  return changed;
}

template <int Spatial>
Value adaptive_pooling_rule(Arguments a) {
  const Tensor& x = batch_of_images(a[0], Spatial);
  const Shape sizes = per_dimension(a[1], Spatial, 0, 1);
  if (sizes.numel() == 1) return mean(x, ~Dims() << 2, true);
  return pooled(Pooling::Adaptive, x, with_spatial(x.shape(), sizes));
}

Shape resized(const Shape& shape, const Value& size, const Value& scale_factor) {
  const int dims = shape.rank() - 2;
  if (!size.is_none()) return with_spatial(shape, per_dimension(size, dims, 0, 1));
  const List* factors = scale_factor.as<List>();
  if (factors != nullptr && std::ssize(*factors) != dims) throw Error("expected {} factors", dims);
  Shape scaled = shape;
  for (int dim = 0; dim < dims; ++dim) {
    const double factor = (factors != nullptr ? (*factors)[dim] : scale_factor).number();
    const double length = std::floor(factor * static_cast<double>(shape[dim + 2]));
    if (!(length >= 1 && length <= kLargestTensor))
      throw Error("a scale_factor of {} is out of range", factor);
    scaled[dim + 2] = static_cast<std::int64_t>(length);
  }
  return scaled;
}

Value interpolate_rule(Arguments a) {
  if (a[0].tensor().rank() < 3 || a[0].tensor().rank() > 5)
    throw Error("expected a batch of images");
  const Shape shape = resized(a[0].tensor().shape(), a[1], a[2]);
  if (!a[3].is_none() && a[3].text() == "area")
    return pooled(Pooling::Adaptive, a[0].tensor(), shape);
  const Tensor x = Autocast::widened(a[0].tensor());
  const bool last = has_channels_last(x);
  Tensor result = empty("interpolate", image_layout(shape, last), x.dtype());
  if (flag_from(a[6])) {
    // The kernels that antialias take the channels first.
    const Tensor output = in_format(result, false);
    in_format(x, false);
  }
  launch("interpolate", {&x}, {&result});
  // The argument says that backward takes the channels first.
  const Derivative derivative = [](Node& node) {
    const bool grad_last = node.argument(0) == 0 && has_channels_last(node.grad());
    node.input_grads[0] =
        empty("grad", image_layout(node.input(0).shape, grad_last), node.grad().dtype());
    const Tensor grad = in_format(node.grad(), grad_last);
    launch("grad", {&grad}, {&node.input_grads[0]});
  };
  return Op(x).done(std::move(result), derivative,
                    flag_from(a[6]) || (!a[3].is_none() && a[3].text() == "bicubic"));
}

Value grid_sample_rule(Arguments a) {
  // Autocast gives both the wider of their types.
  const bool widens = result_type(a[0], a[1]) == DType::Float32;
  const Tensor grid =
      widens ? Autocast::widened(batch_of_images(a[1], 2)) : batch_of_images(a[1], 2);
  const Tensor x = widens ? Autocast::widened(batch_of_images(a[0], 2)) : batch_of_images(a[0], 2);
  if (x.dtype() != grid.dtype()) throw Error("the input and the grid differ in their dtypes");
  Op op(x, grid);
  op.save(grid);
  op.save(x);
  const Shape shape = with_spatial(x.shape(), {grid.size(1), grid.size(2)});
  return op.done(compute("grid_sample", shape, x.dtype(), {&x, &grid}), [](Node& node) {
    const Tensor& places = node.saved[0];
    if (node.needs(0))
      node.input_grads[0] =
          compute("grad", node.input(0).shape, places.dtype(), {&node.grad(), &places});
    const Tensor places_grad = compute("grad", places.shape(), places.dtype(), {&node.grad()});
    if (node.needs(1)) node.input_grads[1] = places_grad;
  });
}

constexpr std::string_view kConvolutionParameters =
    "input weight bias stride padding dilation groups";
constexpr std::string_view kAverageParameters =
    "input kernel_size stride padding ceil_mode count_include_pad divisor_override";
constexpr std::string_view kMaxParameters =
    "input kernel_size stride padding dilation ceil_mode return_indices";

constexpr auto kImageRules = std::to_array<Rule>({
    {"conv1d", kConvolutionParameters, convolution_rule<1>},
    {"conv2d", kConvolutionParameters, convolution_rule<2>},
    {"conv3d", kConvolutionParameters, convolution_rule<3>},
    {"avg_pool1d", kAverageParameters, pooling_rule<Pooling::Average, 1>},
    {"avg_pool2d", kAverageParameters, pooling_rule<Pooling::Average, 2>},
    {"max_pool1d", kMaxParameters, pooling_rule<Pooling::Max, 1>},
    {"max_pool2d", kMaxParameters, pooling_rule<Pooling::Max, 2>},
    {"adaptive_avg_pool1d", "input output_size", adaptive_pooling_rule<1>},
    {"adaptive_avg_pool2d", "input output_size", adaptive_pooling_rule<2>},
    {"grid_sample", "input grid mode padding_mode align_corners", grid_sample_rule},
    {"interpolate", "input size scale_factor mode align_corners recompute_scale_factor antialias",
     interpolate_rule},
});

}  // namespace

Rules image_rules() { return kImageRules; }

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const Shape& shape) {
  const Tensor offset = Autocast::lowered(bias);
  const Tensor filters = Autocast::lowered(weight);
  const Tensor input = Autocast::lowered(x);
  Op op(input, filters, offset);
  op.save(input);
  op.save(filters);
  const bool last = has_channels_last(input) || has_channels_last(filters);
  const bool depthwise = !last && weight.size(1) == 1 && x.size(1) > 1;
  const Tensor dense = in_format(input, last);
  Tensor result = empty("convolution", image_layout(shape, last), input.dtype());
  const Tensor dense_filters = in_format(filters, last);
  launch("convolution", {&dense, &dense_filters}, {&result}, convolution_flops(result, weight));
  return op.done(std::move(result), convolution_derivative, last, depthwise);
}

}  // namespace dryfit::sim
