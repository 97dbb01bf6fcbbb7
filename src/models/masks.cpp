#include "job/releases.h"
#include "models/attention.h"

namespace dryfit::models {
namespace {

using namespace sim;

Shape per_sequence(const Tensor& queries, const Tensor& keys) {
  return {queries.size(0), 1, queries.size(1), keys.size(1)};
}

// masking_utils ands its conditions together, each into a new tensor.
Tensor boolean_mask(const Shape& shape, bool sliding) {
  Tensor allowed = empty("mask", shape.with(0, 1), DType::Bool);
  allowed = pointwise("mask", allowed);
  if (sliding) {
    allowed = pointwise("mask", allowed, empty_like("mask", allowed));
    allowed = pointwise("mask", allowed);
  }
  return compute("mask", shape, DType::Bool, {&allowed});
}

// Before masking_utils, the mask was built in the model's dtype.
Tensor additive_mask(const Job& job, const Shape& shape, DType dtype) {
  Tensor mask = empty("mask", shape.with(0, 1), dtype);
  mask = pointwise("mask", mask);
  in_place("mul", mask, empty_like("mask", mask, DType::Bool));
  mask = compute("mask", shape, dtype, {&mask});
  Tensor padding = pointwise("mask", mask);
  padding = pointwise("mask", padding, DType::Bool);
  in_place("copy", mask, pointwise("mask", mask, padding));
  padding.reset();
  if (job.attention != Attention::Sdpa) return mask;
  pointwise("mask", mask, DType::Bool);
  return pointwise("mask", mask);
}

Tensor causal_mask(const Job& job, const Tensor& embeddings, bool sliding) {
  const Shape shape = per_sequence(embeddings, embeddings);
  if (job.transformers < transformers_since::kBooleanMasks) {
    return additive_mask(job, shape, embeddings.dtype());
  }
  const Tensor mask = boolean_mask(shape, sliding);
  return job.attention == Attention::Eager ? pointwise("mask", mask, embeddings.dtype()) : mask;
}

Tensor flash_mask(const Job& job, const Tensor& keys) {
  return job.padded ? empty("mask", Shape{keys.size(0), keys.size(1)}, DType::Bool) : Tensor();
}

}  // namespace

Tensor make_mask(const Job& job, const Tensor& embeddings, bool sliding) {
  if (job.attention == Attention::FlashAttention2) return flash_mask(job, embeddings);
  const bool gemma = job.model.family == Family::Gemma2 || job.model.family == Family::Gemma3;
  const bool eager = job.attention == Attention::Eager;
  const bool windowed = sliding && embeddings.size(1) >= job.model.sliding_window;
  const bool always = gemma && job.transformers < transformers_since::kBooleanMasks;
  if (!job.padded && !windowed && !(eager && job.model.causal) && !always) return {};
  return causal_mask(job, embeddings, sliding);
}

Tensor make_mask(const Job& job, const Tensor& queries, const Tensor& keys,
                 const MaskRequest& request) {
  if (job.attention == Attention::FlashAttention2)
    return request.padded ? flash_mask(job, keys) : Tensor();
  const bool eager = job.attention == Attention::Eager;
  const bool windowed = request.window > 0 && keys.size(1) >= request.window;
  if (!request.padded && !windowed && !request.forced && !(eager && request.causal)) return {};
  const Shape shape = per_sequence(queries, keys);
  const Tensor mask = request.causal || request.window > 0 ? boolean_mask(shape, request.window > 0)
                                                           : empty("mask", shape, DType::Bool);
  return eager ? pointwise("mask", mask, queries.dtype()) : mask;
}

Tensor make_padding_mask(const Job& job, const Tensor& queries, const Tensor& keys) {
  if (job.attention == Attention::FlashAttention2 || !job.padded) return flash_mask(job, keys);
  const bool eager = job.attention == Attention::Eager;
  const Shape shape = per_sequence(queries, keys);
  if (job.transformers < transformers_since::kVersion5) {
    return empty("mask", eager ? shape.with(2, 1) : shape, keys.dtype());
  }
  const Tensor mask = empty("mask", shape, DType::Bool);
  return eager ? pointwise("mask", mask, keys.dtype()) : mask;
}

Tensor make_target_mask(const Job& job, const Tensor& embeddings) {
  return job.attention == Attention::Eager ? causal_mask(job, embeddings, false) : Tensor();
}

}  // namespace dryfit::models
