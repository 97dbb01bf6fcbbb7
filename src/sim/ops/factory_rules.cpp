// Functions that make a tensor from sizes.

#include <cmath>

#include "sim/autograd.h"
#include "sim/ops/arguments.h"
#include "sim/ops/rules.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// `options` are the dtype and requires_grad. Only `empty` runs no kernel.
template <bool kFills>
Value finished(const Tensor& result, Arguments options) {
  if (kFills) launch("fill", {}, {&result});
  if (!flag_from(options[1])) return result;
  if (!is_differentiable(result.dtype())) throw Error("integers cannot require a gradient");
  require_grad(result);
  return result;
}

template <bool kFills = true>
Value made(const Layout& layout, DType usual, Arguments options) {
  const DType dtype = dtype_from(options[0], usual);
  return finished<kFills>(empty(kFills ? "fill" : "empty", layout, dtype), options);
}

Layout sizes_from(const Value& value) { return contiguous_layout(shape_from(value)); }

template <bool kFills>
Value sized_rule(Arguments a) {
  return made<kFills>(sizes_from(a[0]), DType::Float32, a.last(2));
}

template <bool kFills>
Value new_rule(Arguments a) {
  return made<kFills>(sizes_from(a[1]), a[0].tensor().dtype(), a.last(2));
}

template <bool kFills>
Value like_rule(Arguments a) {
  const Tensor& x = a[0].tensor();
  const std::optional<Layout> layout = layout_from(a[a.size() - 3], x.shape());
  if (layout) return made<kFills>(*layout, x.dtype(), a.last(2));
  const DType dtype = dtype_from(a.last(2)[0], x.dtype());
  return finished<kFills>(empty_like(kFills ? "fill" : "empty", x, dtype), a.last(2));
}

// What a factory infers from a number, or from a scalar tensor that stands for one.
DType dtype_of_number(const Value& value) {
  if (const Tensor* scalar = value.as<Tensor>()) {
    if (value.tensor().dtype() == DType::Bool) return DType::Bool;
    return is_differentiable(scalar->dtype()) ? DType::Float32 : DType::Int64;
  }
  value.number();
  if (value.as<bool>() != nullptr) return DType::Bool;
  return value.as<double>() != nullptr ? DType::Float32 : DType::Int64;
}

Value arange_rule(Arguments a) {
  const double start = a[1].is_none() || a[0].is_none() ? 0 : a[0].number();
  const double end = (a[1].is_none() ? a[0] : a[1]).number();
  const double step = a[2].is_none() ? 1 : a[2].number();
  const double count = std::ceil((end - start) / step);
  if (!(count >= 0) || std::isinf(count))
    throw Error("steps of {} do not lead from {} to {}", step, start, end);
  if (count > static_cast<double>(kLargestTensor)) throw_too_large();
  const bool has_float =
      a[0].as<double>() != nullptr || a[1].as<double>() != nullptr || a[2].as<double>() != nullptr;
  return made(contiguous_layout({static_cast<std::int64_t>(count)}),
              has_float ? DType::Float32 : DType::Int64, a.last(2));
}

Value eye_rule(Arguments a) {
  return made(sizes_from(List{a[0], a[1].is_none() ? a[0] : a[1]}), DType::Float32, a.last(2));
}

constexpr Rule kFactoryRules[] = {
    {"empty", "*size dtype requires_grad", sized_rule<false>},
    {"zeros ones rand randn", "*size generator dtype requires_grad", sized_rule<true>},
    {"full", "size fill_value dtype requires_grad",
     [](Arguments a) { return made(sizes_from(a[0]), dtype_of_number(a[1]), a.last(2)); }},
    {"scalar_tensor", "s dtype requires_grad",
     [](Arguments a) { return made({}, DType::Float32, a.last(2)); }},
    {"randint", "low high size generator dtype requires_grad",
     [](Arguments a) {
       return made(sizes_from(a[2].is_none() ? a[1] : a[2]), DType::Int64, a.last(2));
     }},
    {"normal", "mean std size generator device dtype requires_grad",
     [](Arguments a) { return made(sizes_from(a[2]), DType::Float32, a.last(2)); }},
    {"arange", "start end step dtype requires_grad", arange_rule},
    {"linspace", "start end steps dtype requires_grad",
     [](Arguments a) { return made(sizes_from(a[2].integer()), DType::Float32, a.last(2)); }},
    {"hann_window", "window_length periodic dtype requires_grad",
     [](Arguments a) { return made(sizes_from(a[0].integer()), DType::Float32, a.last(2)); }},
    {"eye", "n m dtype requires_grad", eye_rule},
    {"empty_like", "input memory_format dtype requires_grad", like_rule<false>},
    {"zeros_like ones_like rand_like randn_like", "input memory_format dtype requires_grad",
     like_rule<true>},
    {"full_like", "input fill_value memory_format dtype requires_grad", like_rule<true>},
    {"randint_like", "input low high memory_format dtype requires_grad", like_rule<true>},
    {"bernoulli", "input p generator",
     [](Arguments a) -> Value {
       const Tensor& x = a[0].tensor();
       if (x.requires_grad()) throw Error("drawing from trained probabilities is not modelled");
       return compute("bernoulli", x.shape(), x.dtype(), {&x});
     }},
    {"new_empty", "input *size dtype requires_grad", new_rule<false>},
    {"new_zeros new_ones", "input *size dtype requires_grad", new_rule<true>},
    {"new_full", "input size fill_value dtype requires_grad", new_rule<true>},
};

}  // namespace

Rules factory_rules() { return kFactoryRules; }

}  // namespace dryfit::sim
