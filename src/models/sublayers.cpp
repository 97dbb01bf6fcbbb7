#include "models/sublayers.h"

#include "job/releases.h"
#include "sim/ops.h"

namespace dryfit::models {

using namespace sim;

Attended ProjectedAttention::operator()(Parts& parts, const Tensor& x, const Tensor& source,
                                        const Masking& masking, KvCache* cache) const {
  const auto scope = inside(id);
  const auto project = [&](const Module* projection, const Tensor& input) {
    Tensor result = (*projection)(input);
    if (copies_heads && projection == q) result = scale(result);
    result = heads_first(result, heads);
    return copies_heads ? contiguous(result) : result;
  };
  const Tensor query = project(q, x);
  Tensor key = project(k, source);
  Tensor value = project(v, source);
  if (cache != nullptr) cache->update(parts.job, key, value);
  Attended attended = parts.attention(query, key, value, masking);
  if (o != nullptr) attended.output = (*o)(attended.output);
  return attended;
}

Tensor PlainMlp::operator()(const Tensor& x) const {
  const auto scope = inside(id);
  Tensor hidden = (*up)(x);
  hidden = activate(activation, hidden);
  hidden = sim::dropout(hidden, dropout);
  return (*down)(hidden);
}

VisionNames vision_names(const Job& job) {
  if (job.model.family != Family::Donut &&
      job.transformers >= transformers_since::kRenamesVisionLayers) {
    return {true,
            ".attention.q_proj",
            ".attention.k_proj",
            ".attention.v_proj",
            ".attention.o_proj",
            ".mlp.fc1",
            ".mlp.fc2"};
  }
  return {false,
          ".attention.self.query",
          ".attention.self.key",
          ".attention.self.value",
          ".attention.output.dense",
          ".intermediate.dense",
          ".output.dense"};
}

ProjectedAttention make_vision_attention(Modules& modules, const std::string& block,
                                         const VisionNames& names, std::int64_t width,
                                         std::int64_t heads, bool bias) {
  return {state().add_module(block + ".attention"),
          heads,
          modules.linear(block + names.q, width, width, bias),
          modules.linear(block + names.k, width, width, bias),
          modules.linear(block + names.v, width, width, bias),
          modules.linear(block + names.o, width, width, true)};
}

PlainMlp make_vision_mlp(Modules& modules, const std::string& block, const VisionNames& names,
                         std::int64_t width, std::int64_t inner, Activation activation) {
  return {state().add_module(block + ".mlp"), activation, 0,
          modules.linear(block + names.up, width, inner, true),
          modules.linear(block + names.down, inner, width, true)};
}

Tensor convolve(const Module& filters, const Tensor& x, const Shape& shape) {
  return filters.use(x, [&](const Tensor& input) {
    return convolution(input, filters.stock->tensor(0), filters.stock->tensor(1), shape);
  });
}

Tensor embed_patches(const Module& projection, const Tensor& pixels) {
  const Shape& filters = projection.weight().shape;
  const std::int64_t patches =
      ceil_div(pixels.size(2), filters[2]) * ceil_div(pixels.size(3), filters[3]);
  return projection.parent->use(pixels, [&](const Tensor& input) {
    return transpose(convolve(projection, input, {input.size(0), filters[0], patches}), 1, 2);
  });
}

Tensor positions_of(const Module& table, std::int64_t rows, std::int64_t length) {
  return table(empty("position ids", Shape{rows, length}, DType::Int64));
}

}  // namespace dryfit::models
