#include "training/quantised_layers.h"

#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;

constexpr std::int64_t kWeightsPerScale = 64;
constexpr std::int64_t kScalesPerNestedScale = 256;

// bitsandbytes' Linear4bit, from its nn/modules.py, autograd/_functions.py and
// backends/cuda/ops.py.
class Linear4bit final : public QuantisedLinear {
 public:
  Linear4bit(const Job& job, bool stored_transposed)
      : is_stored_(job.model.quantised.has_value()),
        dtype_(is_stored_ ? job.model.quantised->compute_dtype : job.dtype),
        original_dtype_(is_stored_ ? job.model.stored_dtype.value_or(job.dtype) : job.dtype),
        nested_(job.quantisation == Quantisation::NestedFourBit),
        stored_transposed_(stored_transposed) {}

  Bytes expected_bytes() const override { return inputs * outputs / 2; }

  void load() override {
    const Shape blocks = {ceil_div(inputs * outputs, kWeightsPerScale)};
    const auto packed = [&] {
      return empty("4-bit weight", Shape{ceil_div(inputs * outputs, 2)}, DType::UInt8);
    };
    if (is_stored_) {
      weight().tensor = packed();
      scales_.push_back(empty("scales", blocks, nested_ ? DType::UInt8 : DType::Float32));
      if (nested_) add_nested_scales(blocks, false);
      scales_.push_back(empty("code book", Shape{16}, DType::Float32));
      if (nested_) scales_.push_back(empty("scale offset", Shape{}, DType::Float32));
      return;
    }
    weight().move_to_device();
    const Tensor rows = stored_transposed_ ? pointwise("contiguous", weight().tensor) : Tensor();
    const Tensor scales = empty("scales", blocks, DType::Float32);
    const Tensor result = packed();
    scales_.push_back(empty("code book", Shape{16}, DType::Float32));
    if (nested_) {
      scales_.push_back(empty("scale offset", Shape{}, DType::Float32));
      const Tensor centred = pointwise("sub", scales);
      add_nested_scales(blocks, true);
    } else {
      scales_.push_back(scales);
    }
    weight().tensor = result;
  }

  Tensor forward(const Tensor& x) const override {
    const Tensor input = to(x, dtype_);
    const Tensor offset = bias() ? to(bias(), dtype_) : Tensor();
    const Shape shape = {outputs, inputs};
    Op op(input, offset);
    Tensor result;
    {
      const auto recording = no_grad();
      const auto label = labelled(Category::Temporaries);
      const Tensor stored_scales = unpacked_scales(shape, nested_);
      const Tensor scales = nested_ ? pointwise("add", stored_scales) : Tensor();
      result =
          linear(input, compute("dequantised weight", shape, dtype_, {&weight().tensor}), offset);
    }
    relabel(result, state().site.category);
    return to(op.done(std::move(result), derivative, static_cast<int>(original_dtype_), nested_),
              x.dtype());
  }

 private:
  void add_nested_scales(const Shape& blocks, bool with_quantised_ones) {
    scales_.push_back(
        empty("scales", Shape{ceil_div(blocks[0], kScalesPerNestedScale)}, DType::Float32));
    if (with_quantised_ones) scales_.push_back(empty("scales", blocks, DType::UInt8));
    scales_.push_back(empty("code book", Shape{256}, DType::Float32));
  }

  static Tensor unpacked_scales(const Shape& shape, bool nested) {
    return nested
               ? empty("scales", Shape{ceil_div(shape.numel(), kWeightsPerScale)}, DType::Float32)
               : Tensor();
  }

  static void derivative(Node& node) {
    const Tensor& grad = node.grad();
    if (node.needs(1)) node.input_grads[1] = grad;
    if (!node.needs(0)) return;
    const Shape shape = {grad.size(-1), node.input(0).shape[-1]};
    Tensor matrix = unpacked_scales(shape, node.argument(1) != 0);
    matrix = compute("dequantised weight", shape, static_cast<DType>(node.argument(0)), {&matrix});
    matrix = to(matrix, grad.dtype());
    node.input_grads[0] = gemm(node.input(0).shape, contiguous(grad), matrix, shape[0]);
    node.grad().reset();
  }

  bool is_stored_;
  DType dtype_;
  DType original_dtype_;
  bool nested_;
  bool stored_transposed_;
};

// Its Linear8bitLt.
class Linear8bit final : public QuantisedLinear {
 public:
  explicit Linear8bit(const Job& job) : is_stored_(job.model.quantised.has_value()) {}

  Bytes expected_bytes() const override { return inputs * outputs; }

  void load() override {
    if (!is_stored_) weight().move_to_device();
    const Tensor half = is_stored_ ? Tensor() : empty_like("cast", weight().tensor, DType::Float16);
    scales_.push_back(empty("scales", Shape{outputs}, DType::Float32));
    weight().tensor = empty("8-bit weight", Shape{outputs, inputs}, DType::Int8);
  }

  // With no outlier columns. Real ones add a few columns, and for a moment a second result.
  Tensor forward(const Tensor& x) const override {
    Op op(x, bias());
    Tensor result;
    {
      const auto recording = no_grad();
      const auto label = labelled(Category::Temporaries);
      Tensor half = to(x, DType::Float16);
      const Tensor row_scales = empty("scales", x.shape().with(-1, 1), DType::Float32);
      const Tensor rows = pointwise("8-bit input", half, DType::Int8);
      pointwise("outliers", pointwise("abs", half), DType::Bool);
      half.reset();
      const Tensor product = empty("int32 product", x.shape().with(-1, outputs), DType::Int32);
      launch("matmul", {&rows, &weight().tensor}, {&product},
             2.0 * static_cast<double>(product.numel()) * static_cast<double>(inputs));
      result = to(pointwise("linear", product, DType::Float16), x.dtype());
    }
    relabel(result, state().site.category);
    op.keep(x);
    return op.done(std::move(result), derivative);
  }

 private:
  static void derivative(Node& node) {
    if (node.needs(1)) node.input_grads[1] = node.grad();
    if (!node.needs(0)) return;
    const Tensor grad = contiguous(node.grad());
    const Shape& shape = node.input(0).shape;
    const Tensor matrix =
        empty("dequantised weight", Shape{grad.size(-1), shape[-1]}, grad.dtype());
    node.input_grads[0] = gemm(shape, grad, matrix, grad.size(-1));
    node.input_grads[0]->is_view = true;
  }

  bool is_stored_;
};

// Transformers' FP8Linear on the finegrained-fp8 kernel, which quantises its input as it reads it.
class LinearFp8 final : public QuantisedLinear {
 public:
  explicit LinearFp8(const Job& job) : side_(job.model.quantised->group) {}

  Bytes expected_bytes() const override { return inputs * outputs + 4 * blocks().numel(); }

  void load() override {
    weight().tensor = empty("FP8 weight", Shape{outputs, inputs}, DType::Float8E4M3);
    scales_.push_back(empty("scales", blocks(), DType::Float32));
  }

  Tensor forward(const Tensor& x) const override {
    Op op(x);
    op.save(weight().tensor);
    // With one scale for the whole weight, the input is quantised first.
    const Tensor rows = side_ == 0 ? pointwise("FP8 input", x, DType::Float8E4M3) : Tensor();
    Tensor result = empty("linear", x.shape().with(-1, outputs), x.dtype());
    launch("matmul", {&x, &weight().tensor}, {&result},
           2.0 * static_cast<double>(result.numel()) * static_cast<double>(inputs));
    return op.done(std::move(result), [](Node& node) {
      const Tensor& grad = node.grad();
      const Shape shape = {grad.size(-1), node.input(0).shape[-1]};
      const Tensor matrix = compute("dequantised weight", shape, grad.dtype(), {&node.saved[0]});
      node.input_grads[0] = gemm(node.input(0).shape, contiguous(grad), matrix, shape[0]);
    });
  }

 private:
  Shape blocks() const {
    return side_ == 0 ? Shape{} : Shape{ceil_div(outputs, side_), ceil_div(inputs, side_)};
  }

  std::int64_t side_;
};

// GPTQModel's layers, which have a scale and a zero point for each group of inputs.
class GroupwiseLinear : public QuantisedLinear {
 public:
  explicit GroupwiseLinear(const Job& job) : stored_(*job.model.quantised) {}

  Bytes expected_bytes() const override {
    return 4 * (index().numel() + words(inputs).numel() + words(groups()).numel()) +
           2 * groups() * outputs;
  }

  void load() override {
    scales_.push_back(empty("group indices", index(), DType::Int32));
    weight().tensor = empty("packed weight", words(inputs), DType::Int32);
    scales_.push_back(empty("zero points", words(groups()), DType::Int32));
    scales_.push_back(empty("scales", Shape{groups(), outputs}, DType::Float16));
  }

 protected:
  Tensor dequantised() const {
    return compute("dequantised weight", {outputs, inputs}, DType::Float16, {&weight().tensor});
  }

 private:
  std::int64_t groups() const { return stored_.group == 0 ? 1 : ceil_div(inputs, stored_.group); }
  Shape words(std::int64_t rows) const { return {ceil_div(rows * outputs * stored_.bits, 32)}; }
  Shape index() const { return {stored_.method == StoredQuantisation::Method::Gptq ? inputs : 0}; }

  const StoredQuantisation& stored_;
};

// TritonV2Linear. It trains by an ordinary matmul, so autograd keeps the dequantised weight.
class LinearGptq final : public GroupwiseLinear {
 public:
  using GroupwiseLinear::GroupwiseLinear;

  Tensor forward(const Tensor& x) const override {
    const Tensor input = contiguous(x);
    const Tensor matrix = to(dequantised(), x.dtype());
    return linear(input, matrix);
  }
};

// AwqGEMMTritonLinear, which computes in fp16 and dequantises again in backward.
class LinearAwq final : public GroupwiseLinear {
 public:
  using GroupwiseLinear::GroupwiseLinear;

  Tensor forward(const Tensor& x) const override {
    Tensor input = to(x, DType::Float16);
    input = contiguous(input);
    Op op(input);
    op.save(weight().tensor);
    Tensor result;
    {
      const auto recording = no_grad();
      const auto label = labelled(Category::Temporaries);
      result = dequantised();
      result = linear(input, result);
      if (bias()) result = result + bias();
    }
    relabel(result, state().site.category);
    result = op.done(std::move(result), derivative);
    return x.dtype() == DType::Float16 ? result : to(result, x.dtype());
  }

 private:
  static void derivative(Node& node) {
    const Tensor& grad = node.grad();
    const Shape shape = {grad.size(-1), node.input(0).shape[-1]};
    Tensor matrix = compute("dequantised weight", shape, DType::Float16, {&node.saved[0]});
    matrix = to(matrix, grad.dtype());
    node.input_grads[0] = gemm(node.input(0).shape, contiguous(grad), matrix, shape[0]);
    node.input_grads[0]->is_view = true;
  }
};

std::unique_ptr<QuantisedLinear> make_quantised(const models::Module& module, const Job& job) {
  switch (job.quantisation) {
    case Quantisation::Int8:
      return std::make_unique<Linear8bit>(job);
    case Quantisation::Fp8:
      return std::make_unique<LinearFp8>(job);
    case Quantisation::Gptq:
      return std::make_unique<LinearGptq>(job);
    case Quantisation::Awq:
      return std::make_unique<LinearAwq>(job);
    default:
      return std::make_unique<Linear4bit>(job, module.class_name == "Conv1D");
  }
}

}  // namespace

std::shared_ptr<QuantisedLinear> quantise_stack(models::Module& module,
                                                const models::SharedParameter& stack,
                                                const Job& job) {
  const auto packed = std::make_shared<Linear4bit>(job, false);
  models::Parameter& weight = *stack;
  weight.kind = models::Parameter::Kind::Quantised;
  packed->parameters = {stack};
  packed->inputs = weight.shape[-1];
  packed->outputs = weight.shape.numel() / packed->inputs;
  weight.unpack = [&weight] {
    const auto label = labelled(Category::Temporaries);
    const Shape blocks = {ceil_div(weight.shape.numel(), kWeightsPerScale)};
    const Tensor scales = empty("scales", blocks, DType::Float32);
    return compute("dequantised weight", weight.shape, weight.dtype, {&weight.tensor, &scales});
  };
  module.add_hook({models::Hook::Level::Replacement, [&weight, packed](const models::Call& call) {
                     const Scoped<Tensor> cached(weight.parametrised, {});
                     const Scoped<std::function<void()>> lazily(
                         weight.on_read, [&, outer = weight.on_read] {
                           if (outer) outer();
                           if (!weight.parametrised) weight.parametrised = weight.unpack();
                         });
                     return call.proceed();
                   }});
  return packed;
}

QuantisedLinear& quantise_layer(models::Module& module, const Job& job) {
  std::unique_ptr<QuantisedLinear> layer = make_quantised(module, job);
  QuantisedLinear& made = *layer;
  models::Parameter& weight = module.weight();
  weight.kind = models::Parameter::Kind::Quantised;
  made.inputs = weight.shape[module.is_transposed ? 0 : 1];
  made.outputs = weight.shape[module.is_transposed ? 1 : 0];
  made.parameters = module.layer->parameters;
  module.stock = nullptr;
  module.layer = std::move(layer);
  return made;
}

}  // namespace dryfit::training
