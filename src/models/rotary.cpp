#include "models/rotary.h"

#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

Tensor rotate_half(const Tensor& x) {
  const Tensor first = slice(x, -1, x.size(-1) / 2);
  const Tensor second = slice(x, -1, x.size(-1) - x.size(-1) / 2);
  return cat(-1, scale(second), first);
}

Tensor rotated(const Tensor& x, const RotaryTables& tables) {
  const Tensor straight = x * tables.cos;
  Tensor turned = rotate_half(x);
  turned = turned * tables.sin;
  return straight + turned;
}

}  // namespace

RotaryTables make_rotary_tables(const ModelConfig& config, const Tensor& embeddings) {
  const Shape shape = {1, 1, embeddings.size(1), config.rotary_dim};
  const Tensor frequencies = empty("frequencies", shape.with(3, shape[3] / 2), DType::Float32);
  const Tensor angles = compute("angles", shape, DType::Float32, {&frequencies});
  const Tensor cos = scale(pointwise("cos", angles));
  const Tensor sin = scale(pointwise("sin", angles));
  return {to(cos, embeddings.dtype()), to(sin, embeddings.dtype())};
}

void rotate(Tensor& query, Tensor& key, const RotaryTables& tables, bool partial) {
  std::array<Tensor, 2> results;
  if (partial) {
    const std::int64_t width = tables.cos.size(-1);
    const std::array<Tensor, 4> parts = {
        slice(query, -1, width), slice(query, -1, query.size(-1) - width), slice(key, -1, width),
        slice(key, -1, key.size(-1) - width)};
    for (const std::size_t i : {0, 1})
      results[i] = cat(-1, rotated(parts[2 * i], tables), parts[2 * i + 1]);
  } else {
    results[0] = rotated(query, tables);
    results[1] = rotated(key, tables);
  }
  query = results[0];
  key = results[1];
}

}  // namespace dryfit::models
