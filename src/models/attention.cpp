#include "models/attention.h"

#include "core/error.h"
#include "job/releases.h"
#include "models/shared_sequences.h"
#include "sim/autograd.h"
#include "sim/ops.h"
#include "sim/ring_attention.h"
#include "sim/sdpa.h"

namespace dryfit::models {

using namespace sim;

namespace {

// SDPA takes a bias only as its mask.
Tensor masked_bias(const Masking& masking) {
  const Tensor& bias = masking.bias;
  if (masking.mask) return contiguous(masked(bias, masking.mask));
  if (!masking.causal) return contiguous(bias);
  const Tensor earlier = empty("mask", Shape{bias.size(2), bias.size(3)}, DType::Bool);
  return contiguous(masked(bias, earlier));
}

}  // namespace

std::int64_t KvCache::kept(std::size_t place, std::int64_t length) const {
  const std::int64_t window = place / 2 < windows.size() ? windows[place / 2] : 0;
  return window > 1 ? std::min(length, window - 1) : length;
}

void KvCache::update(const Job& job, Tensor& key, Tensor& value) {
  if (next < tensors.size()) {  // DynamicLayer.update
    // One with a window lets go of both only at the end.
    const bool has_window = next / 2 < windows.size() && windows[next / 2] > 0;
    const Tensor old_keys = has_window ? tensors[next] : Tensor();
    for (Tensor* fresh : {&key, &value}) {
      Tensor& past = tensors[next];
      const Tensor all = cat(2, slice(past, 2, kept(next++, past.size(2))), *fresh);
      relabel(all, Category::KvCache);
      past = *fresh = all;
    }
    return;
  }
  next += 2;
  if (job.transformers >= transformers_since::kCacheCopies) {
    const Tensor new_key = cat(-1, key);
    const bool widened =
        job.transformers < transformers_since::kCacheKeepsValueType && value.dtype() != key.dtype();
    value = widened ? to(value, key.dtype()) : cat(-1, value);
    key = new_key;
  }
  for (const Tensor& tensor : {key, value}) {
    relabel(tensor, Category::KvCache);
    tensors.push_back(tensor);
  }
}

Attended AttentionFunction::eager(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const Masking& masking) const {
  const Tensor& mask = masking.mask;
  const Family family = job_.model.family;
  const bool gpt2 = family == Family::Gpt2;
  const Tensor keys = repeat_heads(key, query.size(1));
  const Tensor values = repeat_heads(value, query.size(1));
  Tensor weights = matmul(query, transpose(keys, 2, 3));
  weights = scale(weights);
  if (job_.model.attention_softcap) {
    weights = scale(weights);
    weights = tanh(weights);
    weights = scale(weights);
  }
  if (gpt2 && job_.transformers < transformers_since::kVersion5) {
    // Its own causal buffer, which is a weight and takes no more memory here.
    weights = masked(weights, alias(mask, mask.layout()));
  }
  if (masking.bias) weights = weights + masking.bias;
  if (mask) weights = weights + mask;
  if (gpt2) {
    weights = softmax(weights);
    weights = to(weights, value.dtype());
  } else if (is_decoder_only(family) || family == Family::Vit || family == Family::Swin ||
             (family == Family::T5 && job_.transformers < transformers_since::kT5Sdpa)) {
    weights = to(softmax(weights, DType::Float32), query.dtype());
  } else {
    weights = softmax(weights);
  }
  weights = dropout(weights, job_.model.attention_dropout);
  const Tensor output = transpose(matmul(weights, values), 1, 2);
  const bool returned = job_.transformers >= transformers_since::kKeepsAttentionWeights;
  return {gpt2 ? output : contiguous(output), returned ? weights : Tensor()};
}

Tensor AttentionFunction::sdpa(const Tensor& query, Tensor key, Tensor value,
                               const Masking& masking, double dropout) {
  const Tensor mask = masking.bias ? masked_bias(masking) : masking.mask;
  SdpaCall call = {
      .capability = job_.device.capability,
      .torch = job_.torch,
      .dtype = state().autocast.value_or(query.dtype()),
      .head_dim = query.size(3),
      .masked = static_cast<bool>(mask),
      .grouped = key.size(1) != query.size(1),
      .dropout = dropout > 0,
      .mask_needs_grad = state().grad_enabled && mask.requires_grad(),
      .value_head_dim = value.size(3),
  };
  const bool passes_groups = !mask && call.head_dim <= 256 &&
                             call.head_dim == call.value_head_dim &&
                             job_.transformers >= transformers_since::kGroupedSdpa &&
                             job_.torch >= torch_since::kGroupedSdpa;
  // Whoever forces a kernel that cannot take grouped heads has to repeat them.
  if (!passes_groups || (job_.sdpa_backend && !can_run(*job_.sdpa_backend, call))) {
    key = repeat_heads(key, query.size(1));
    value = repeat_heads(value, query.size(1));
    call.grouped = false;
  }
  Tensor queries = query;
  if (job_.transformers < transformers_since::kStridedSdpa) {
    for (Tensor* operand : {&queries, &key, &value}) *operand = contiguous(*operand);
  }

  const bool forced = job_.sdpa_backend && can_run(*job_.sdpa_backend, call);
  const AttentionKernel kernel = forced ? *job_.sdpa_backend : select_kernel(call);
  choices.used.insert(kernel);
  choices.forced_kernel_refused |= job_.sdpa_backend && !forced;
  const Splitting& split = job_.parallel.split;
  const Tensor output =
      split.context > 1 && sharing_a_sequence(job_) > 1
          ? ring_attention(kernel, queries, key, value,
                           {split.context, job_.parallel.rank, split.ring_all_to_all})
          : scaled_dot_product_attention(kernel, queries, key, value, mask, masking.causal,
                                         dropout);
  return contiguous(transpose(output, 1, 2));
}

// Axolotl's sdpa_varlen_forward. What varlen_attn cannot take gets a mask in each layer.
Tensor AttentionFunction::varlen(const Tensor& query, const Tensor& key, const Tensor& value,
                                 double dropout) {
  const std::int64_t sequences = query.size(0);
  const std::int64_t length = query.size(2);
  if (dropout > 0 || !is_half(query.dtype())) {
    const Tensor mask = empty("mask", Shape{sequences, 1, length, length}, DType::Bool);
    return sdpa(query, key, value, {mask}, dropout);
  }
  const Tensor keys = repeat_heads(key, query.size(1));
  const Tensor values = repeat_heads(value, query.size(1));
  const Shape tokens = {sequences * length, query.size(1), query.size(3)};
  const Tensor q = reshape(transpose(query, 1, 2), tokens);
  const Tensor k = reshape(transpose(keys, 1, 2), tokens);
  const Tensor v = reshape(transpose(values, 1, 2), tokens);
  choices.used.insert(AttentionKernel::Flash);
  return reshape(flash_attention(q, k, v, 0, sequences),
                 {sequences, length, query.size(1), query.size(3)});
}

Tensor AttentionFunction::flash(const Tensor& query, const Tensor& key, const Tensor& value,
                                const Tensor& mask, double probability) const {
  std::array<Tensor, 3> operands = {transpose(query, 1, 2), transpose(key, 1, 2),
                                    transpose(value, 1, 2)};
  if (query.dtype() == DType::Float32) {
    const DType half = state().autocast.value_or(is_half(job_.dtype) ? job_.dtype : DType::Float16);
    for (Tensor& operand : operands) operand = to(operand, half);
  }
  const auto& [q, k, v] = operands;
  if (!mask) return flash_attention(q, k, v, probability);

  // Padding is gathered out and put back. The longest batch has next to none.
  const std::int64_t sequences = q.size(0);
  const Tensor indices = empty("token indices", Shape{sequences * (k.size(1) - 1)}, DType::Int64);
  const auto unpadded = [&](const Tensor& x) {
    const Tensor flat = reshape(x, {sequences * x.size(1), x.size(2), x.size(3)});
    const std::int64_t tokens = std::max<std::int64_t>(x.size(1) - 1, 1);
    return gather(flat, indices, flat.shape().with(0, sequences * tokens));
  };
  const Tensor keys = unpadded(k);
  const Tensor values = unpadded(v);
  const Tensor queries = unpadded(q);
  const Tensor output = flash_attention(queries, keys, values, probability, sequences);
  return reshape(scatter(output, indices, output.shape().with(0, sequences * q.size(1))),
                 q.shape());
}

Tensor AttentionFunction::fused(const Tensor& query, const Tensor& key, const Tensor& value,
                                const Masking& masking, double dropout) {
  if (key.size(1) <= 0 || query.size(1) % key.size(1) != 0)
    throw Error("{} heads cannot share {} heads of keys", query.size(1), key.size(1));
  const double probability = state().training ? dropout : 0;
  // Accelerate's hook and DeepSpeed's wrapper both drop the mask, in evaluation too.
  const Splitting& split = job_.parallel.split;
  if (split.ulysses > 1 && sharing_a_sequence(job_) > 1) {
    return ulysses_attention(query, key, value, split.ulysses,
                             [&](const Tensor& q, const Tensor& k, const Tensor& v) {
                               return on_this_device(q, k, v, {}, probability);
                             });
  }
  return on_this_device(query, key, value, split.of_sequence() > 1 ? Masking{} : masking,
                        probability);
}

Tensor AttentionFunction::on_this_device(const Tensor& query, const Tensor& key,
                                         const Tensor& value, const Masking& masking,
                                         double probability) {
  if (job_.kernels.sdpa_varlen && !masking.mask) return varlen(query, key, value, probability);
  if (job_.attention == Attention::Sdpa) return sdpa(query, key, value, masking, probability);
  if (value.size(3) >= query.size(3)) return flash(query, key, value, masking.mask, probability);
  // flash_attention_forward pads the narrower values of latent attention.
  const Tensor padded = pad_last(value, query.size(3));
  return slice(flash(query, key, padded, masking.mask, probability), 3, value.size(3));
}

Attended AttentionFunction::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                       const Masking& masking) {
  Attended result = job_.attention == Attention::Eager
                        ? eager(query, key, value, masking)
                        : Attended{fused(query, key, value, masking, job_.model.attention_dropout)};
  result.output =
      reshape(result.output, {query.size(0), query.size(2), query.size(1) * query.size(3)});
  return result;
}

}  // namespace dryfit::models
