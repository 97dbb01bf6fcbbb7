#include "job/releases.h"
#include "models/attention.h"

namespace dryfit::models {
namespace {

using namespace sim;

Shape square(const Job& job) { return {1, 1, job.length, job.length}; }
Shape per_sequence(const Job& job) { return square(job).with(0, job.batch); }

// masking_utils ands its conditions together, each into a new tensor.
Tensor boolean_mask(const Job& job, bool sliding) {
  Tensor allowed = empty("mask", square(job), DType::Bool);
  allowed = pointwise("mask", allowed);
  if (sliding) {
    allowed = pointwise("mask", allowed, empty_like("mask", allowed));
    allowed = pointwise("mask", allowed);
  }
  return compute("mask", per_sequence(job), DType::Bool, {&allowed});
}

// Before masking_utils, the mask was built in the model's dtype.
Tensor additive_mask(const Job& job, DType dtype) {
  Tensor mask = empty("mask", square(job), dtype);
  mask = pointwise("mask", mask);
  in_place("mul", mask, empty_like("mask", mask, DType::Bool));
  mask = compute("mask", per_sequence(job), dtype, {&mask});
  Tensor padding = pointwise("mask", mask);
  padding = pointwise("mask", padding, DType::Bool);
  in_place("copy", mask, pointwise("mask", mask, padding));
  padding.reset();
  if (job.attention != Attention::Sdpa) return mask;
  pointwise("mask", mask, DType::Bool);
  return pointwise("mask", mask);
}

}  // namespace

Tensor make_mask(const Job& job, const Tensor& embeddings, bool sliding) {
  if (job.attention == Attention::FlashAttention2) {
    return job.padded ? empty("mask", Shape{job.batch, job.length}, DType::Bool) : Tensor();
  }
  const bool boolean = job.transformers >= transformers_since::kBooleanMasks;
  const bool gemma = job.model.family == Family::Gemma2 || job.model.family == Family::Gemma3;
  const bool eager = job.attention == Attention::Eager;
  const bool windowed = sliding && job.length >= job.model.sliding_window;
  if (!job.padded && !windowed && !(eager && job.model.causal) && (boolean || !gemma)) return {};
  if (!boolean) return additive_mask(job, embeddings.dtype());
  const Tensor mask = boolean_mask(job, sliding);
  return eager ? pointwise("mask", mask, embeddings.dtype()) : mask;
}

}  // namespace dryfit::models
