#include "training/unsloth/own_layers.h"

#include "sim/ops.h"
#include "sim/sdpa.h"
#include "training/unsloth/fast_lora.h"
#include "training/unsloth/kernels.h"

namespace dryfit::training::unsloth {
namespace {

using namespace sim;
using models::Call;
using models::Hook;
using models::Module;

class OwnLayers {
 public:
  explicit OwnLayers(models::Parts& parts)
      : parts_(parts),
        job_(parts.job),
        config_(job_.model),
        lora_(parts.modules, job_.lora ? job_.lora->dropout : 0, job_.kernels.unsloth->compiles),
        is_gemma_(config_.family == Family::Gemma || config_.family == Family::Gemma2) {}

  // LlamaDecoderLayer_fast_forward.
  Tensor block(const Module& layer, const Tensor& x) {
    const bool sandwich = config_.family == Family::Gemma2;
    Tensor hidden = norm(*layer.child("input_layernorm"), x);
    hidden = attention(*layer.child("self_attn"), hidden);
    const Module& second = *layer.child("post_attention_layernorm");
    if (sandwich) hidden = norm(second, hidden);
    const Tensor residual = hidden = x + hidden;
    hidden = norm(sandwich ? *layer.child("pre_feedforward_layernorm") : second, hidden);
    hidden = mlp(*layer.child("mlp"), hidden);
    if (sandwich) hidden = norm(*layer.child("post_feedforward_layernorm"), hidden);
    return residual + hidden;
  }

  Tensor norm(const Module& module, const Tensor& x) const {
    const auto scope = inside(module.id);
    return rms_norm(x, module.read(0), !is_gemma_);
  }

  // The tables are made once. Texts that are joined into a row may ask for any position.
  Tensors rotary_tables() {
    constexpr std::int64_t kUsualRows = 32768;
    const std::int64_t rows = std::max(
        job_.length, job_.kernels.unsloth->compiles ? std::min(config_.max_positions, kUsualRows)
                                                    : config_.max_positions);
    while (tables_.size() < 2)
      tables_.push_back(empty("rotary table", Shape{rows, config_.rotary_dim}, job_.dtype));
    return tables_;
  }

 private:
  bool fuses(std::initializer_list<const Module*> projections) const {
    return is_half(job_.dtype) && FastLora::fuses(projections);
  }

  Tensor mlp(const Module& module, const Tensor& x) {
    const auto scope = inside(module.id);
    const Module& gate = *module.child("gate_proj");
    const Module& up = *module.child("up_proj");
    const Module& down = *module.child("down_proj");
    if (fuses({&gate, &up, &down})) return lora_.mlp(x, config_.activation, gate, up, down);
    Tensor hidden = gate(x);
    if (job_.kernels.unsloth->compiles)
      return down(gated_activation(hidden, up(x), down.base != nullptr));
    hidden = models::activate(config_.activation, hidden);
    hidden = hidden * up(x);
    return down(hidden);
  }

  // LlamaAttention_fast_forward.
  Tensor attention(const Module& module, const Tensor& x) {
    const auto scope = inside(module.id);
    const std::initializer_list<const Module*> projections = {
        module.child("q_proj"), module.child("k_proj"), module.child("v_proj")};
    Tensors heads;
    if (fuses(projections)) {
      heads = lora_.project(x, projections);
    } else {
      for (const Module* projection : projections) heads.push_back((*projection)(x));
    }
    for (Tensor& one : heads) one = models::heads_first(one, one.size(2) / config_.head_dim);
    rotate(heads[0], heads[1], module.child("q_norm") != nullptr);
    if (parts_.hooks.cache != nullptr) parts_.hooks.cache->update(job_, heads[1], heads[2]);
    Tensor attended = config_.family == Family::Gemma2 ? capped_attention(heads) : sdpa(heads);
    attended = flatten(attended, 2, 3);
    const Module* output = module.child("o_proj");
    return fuses({output}) ? lora_.project(attended, {output})[0] : (*output)(attended);
  }

  // _run_attention with neither xformers nor flash-attn. The result has its tokens outermost.
  Tensor sdpa(const Tensors& heads) const {
    const std::int64_t length = heads[0].size(2);
    const std::int64_t window = config_.family == Family::Mistral ? config_.sliding_window : 0;
    const Tensor result = window > 0 && length > window
                              ? windowed_sdpa(heads[0], heads[1], heads[2])
                              : parts_.attention.fused(heads[0], heads[1], heads[2], {}, 0);
    // _sdpa_packed_segments joins the texts again.
    return job_.kernels.unsloth->compiles ? result : clone(result);
  }

  // packed_block_mask is made anew in each layer, from the distances between all tokens.
  Tensor windowed_sdpa(const Tensor& query, const Tensor& key, const Tensor& value) const {
    Tensor mask = filled("mask", {query.size(2), query.size(2)}, query.dtype());
    {
      const Tensor causal = pointwise("triu", mask, DType::Bool);
      const Tensor distances = pointwise("sub", mask, DType::Int64);
      const Tensor outside = pointwise("ge", distances, DType::Bool);
      mask = pointwise("masked_fill", mask);
    }
    if (!can_run(AttentionKernel::Efficient, describe_sdpa(query, key, value, mask, false, 0)))
      return parts_.attention.fused(query, key, value, {.mask = mask}, 0);
    parts_.attention.choices.used.insert(AttentionKernel::Efficient);
    return transpose(
        scaled_dot_product_attention(AttentionKernel::Efficient, query, key, value, mask, false, 0),
        1, 2);
  }

  // slow_attention_softcapping, as Inductor compiles it.
  Tensor capped_attention(const Tensors& heads) {
    // One for the layers that see a window, and one for the others.
    if (!masks_) masks_ = empty("mask", Shape{2, job_.length, job_.length}, job_.dtype);
    const Tensor keys = repeat_heads(heads[1], config_.heads);
    const Tensor values = repeat_heads(heads[2], config_.heads);
    const Tensor scores = matmul(heads[0], transpose(keys, 2, 3));
    Op op(scores);
    op.save(scores);
    const Derivative derivative = [](Node& node) {
      empty_like("softmax grad", node.grad(), DType::Float32);
      node.input_grads[0] = detach(node.saved[0]);
    };
    const Tensor weights = op.done(pointwise("softmax", scores), derivative);
    return contiguous(transpose(matmul(weights, values), 1, 2));
  }

  models::Parts& parts_;
  const Job& job_;
  const ModelConfig& config_;
  FastLora lora_;
  bool is_gemma_;
  Tensors tables_;
  Tensor masks_;
};

}  // namespace

void replace_blocks(models::Model& model) {
  const auto own = std::make_shared<OwnLayers>(model.parts);
  model.parts.hooks.needs_no_masks = true;
  const auto replace = [](Module& module, std::function<Tensors(const Call&)> forward) {
    module.add_hook({Hook::Level::Replacement, std::move(forward)});
  };
  // It asks for the embeddings' gradient even with no checkpoints.
  model.parts.modules.input_embeddings->add_hook(
      {Hook::Level::Wrapper, [dtype = model.parts.job.dtype](const Call& call) -> Tensors {
         const Tensor embedded = call.proceed()[0];
         if (state().grad_enabled && !embedded.requires_grad()) require_grad(embedded);
         return {to(embedded, dtype)};
       }});
  const Module& base = *model.parts.modules.input_embeddings->parent;
  for (Module* block : base.child("layers")->children) {
    replace(*block,
            [own](const Call& call) { return Tensors{own->block(call.module, call.inputs[0])}; });
  }
  replace(*base.child("norm"),
          [own](const Call& call) { return Tensors{own->norm(call.module, call.inputs[0])}; });
  replace(*base.child("rotary_emb"), [own](const Call&) { return own->rotary_tables(); });
}

}  // namespace dryfit::training::unsloth
