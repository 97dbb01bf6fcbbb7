// Llama and its relatives: one forward pass, and a row of traits for each family.

#include <algorithm>

#include "job/releases.h"
#include "models/backbone.h"
#include "models/experts.h"
#include "models/rotary.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

struct Traits {
  Norm norm = Norm::LlamaRms;
  bool scaled_embedding = false;
  bool fused_projections = false;  // one matrix for q, k and v, and one for gate and up
  bool head_norms = false;         // on queries and keys
  bool sandwich_norms = false;     // after attention and after the MLP too
  bool multipliers = false;        // on the embeddings and on each branch
  bool mask_per_layer_type = false;
  bool rotary_per_layer_type = false;
};

Traits traits_of(Family family) {
  switch (family) {
    case Family::Qwen2:
      return {.mask_per_layer_type = true};
    case Family::Qwen3:
      return {.head_norms = true, .mask_per_layer_type = true};
    case Family::Qwen3Moe:
      return {.head_norms = true};
    case Family::Gemma:
      return {.norm = Norm::GemmaRms, .scaled_embedding = true};
    case Family::Gemma2:
      return {.norm = Norm::GemmaRms,
              .scaled_embedding = true,
              .sandwich_norms = true,
              .mask_per_layer_type = true};
    case Family::Gemma3:
      return {.norm = Norm::GemmaRms,
              .scaled_embedding = true,
              .head_norms = true,
              .sandwich_norms = true,
              .mask_per_layer_type = true,
              .rotary_per_layer_type = true};
    case Family::Phi3:
      return {.fused_projections = true};
    case Family::Granite:
      return {.multipliers = true};
    default:
      return {};
  }
}

struct DecoderBlock {
  const Module* info;
  bool sliding;
  Module *attention, *q, *k, *v, *qkv, *o, *q_norm, *k_norm;
  Module *mlp, *gate, *up, *gate_up, *down, *activation;
  Module *before_attention, *after_attention, *before_mlp, *after_mlp;
  std::unique_ptr<ExpertLayer> experts;
};

// What a block is given beside its input. A checkpoint holds it until the block's backward.
struct Positions {
  Tensor mask;
  RotaryTables rotary;
};

class Decoder final : public Backbone {
 public:
  Decoder(Parts& parts, const std::string& prefix)
      : Backbone(parts), traits_(traits_of(config_.family)) {
    Modules& modules = parts.modules;
    modules.input_embeddings = modules.embedding(prefix + "embed_tokens", config_.vocab,
                                                 config_.hidden, traits_.scaled_embedding);
    for (std::size_t i = 0; i < config_.sliding_layers.size(); ++i) {
      blocks_.push_back(make_block(prefix + "layers." + std::to_string(i), i));
    }
    final_norm_ = modules.norm(prefix + "norm", traits_.norm, config_.hidden);
    rotary_ = &modules.at(prefix + "rotary_emb");
    for (int i = traits_.rotary_per_layer_type ? 4 : 2; i > 0; --i) {
      Modules::add_buffer(*rotary_, "inv_freq", {config_.rotary_dim / 2}, DType::Float32);
    }
  }

  Tensor forward(const Batch& batch, Output& output) const override {
    KvCache* cache = cache_in(output);
    Tensor embeddings = embed(batch.inputs);
    if (traits_.multipliers) embeddings = scale(embeddings);
    const std::array<Positions, 2> positions = make_positions(embeddings);
    Tensor hidden = embeddings;
    for (const DecoderBlock& block : blocks_) {
      hidden = run_block(block.info,
                         [this, &block, given = positions[block.sliding],
                          cache](const Tensors& in) { return layer(block, in[0], given, cache); },
                         {hidden});
    }
    return (*final_norm_)(hidden);
  }

 private:
  DecoderBlock make_block(const std::string& name, std::size_t place) {
    Modules& modules = parts_.modules;
    const std::int64_t hidden = config_.hidden;
    const std::int64_t inner = config_.intermediate;
    const std::int64_t queries = config_.heads * config_.head_dim;
    const std::int64_t keys = config_.kv_heads * config_.head_dim;
    const auto norm = [&](const char* part, std::int64_t width) {
      return modules.norm(name + part, traits_.norm, width);
    };

    DecoderBlock block = {modules.block(name), config_.sliding_layers[place]};
    block.attention = &modules.at(name + ".self_attn");
    if (traits_.fused_projections) {
      block.o = modules.linear(name + ".self_attn.o_proj", queries, hidden, false);
      block.qkv = modules.linear(name + ".self_attn.qkv_proj", hidden, queries + 2 * keys, false);
      block.gate_up = modules.linear(name + ".mlp.gate_up_proj", hidden, 2 * inner, false);
    } else {
      block.q = modules.linear(name + ".self_attn.q_proj", hidden, queries, config_.qkv_bias);
      block.k = modules.linear(name + ".self_attn.k_proj", hidden, keys, config_.qkv_bias);
      block.v = modules.linear(name + ".self_attn.v_proj", hidden, keys, config_.qkv_bias);
      block.o = modules.linear(name + ".self_attn.o_proj", queries, hidden, config_.output_bias);
      if (traits_.head_norms) {
        block.q_norm = norm(".self_attn.q_norm", config_.head_dim);
        block.k_norm = norm(".self_attn.k_norm", config_.head_dim);
      }
    }
    if (config_.experts && config_.experts->layers[place]) {
      block.experts = make_experts(parts_, name);
    } else {
      if (!traits_.fused_projections) {
        block.gate = modules.linear(name + ".mlp.gate_proj", hidden, inner, config_.mlp_bias);
        block.up = modules.linear(name + ".mlp.up_proj", hidden, inner, config_.mlp_bias);
      }
      block.down = modules.linear(name + ".mlp.down_proj", inner, hidden, config_.mlp_bias);
      block.activation = &modules.at(name + ".mlp.act_fn");
    }
    block.mlp = block.info->children.back();
    if (parts_.job.device.runtime == Runtime::Gaudi) {
      // optimum-habana gives each layer its own tables, for every position.
      Module* tables = &modules.at(name + ".self_attn.rotary_emb");
      Modules::add_buffer(*tables, "cos and sin", {2, config_.max_positions, config_.rotary_dim},
                          parts_.job.dtype);
    }
    block.before_attention = norm(".input_layernorm", hidden);
    block.before_mlp = norm(".post_attention_layernorm", hidden);
    if (traits_.sandwich_norms) {
      block.after_attention =
          std::exchange(block.before_mlp, norm(".pre_feedforward_layernorm", hidden));
      block.after_mlp = norm(".post_feedforward_layernorm", hidden);
    }
    return block;
  }

  // For the layers that see every earlier token, and for those that see a window.
  std::array<Positions, 2> make_positions(const Tensor& embeddings) const {
    const Job& job = parts_.job;
    const bool any_sliding = std::ranges::count(config_.sliding_layers, true) > 0;
    const bool any_full = std::ranges::count(config_.sliding_layers, false) > 0;
    const bool separate =
        traits_.mask_per_layer_type && job.transformers >= transformers_since::kBooleanMasks;
    Positions full;
    Positions sliding;
    if (!parts_.hooks.needs_no_masks) {
      if (separate) full.mask = make_mask(job, embeddings, false);
      if (any_sliding || !separate) sliding.mask = make_mask(job, embeddings, any_sliding);
    }
    if (!separate) full.mask = sliding.mask;
    const auto tables = [&] {
      const Tensors made = rotary_->call({embeddings}, [&](const Tensors& inputs) {
        const RotaryTables both = make_rotary_tables(config_, inputs[0]);
        return Tensors{both.cos, both.sin};
      });
      return RotaryTables{made[0], made[1]};
    };
    full.rotary = sliding.rotary = tables();
    if (traits_.rotary_per_layer_type && any_sliding && any_full) {
      sliding.rotary = tables();
    }
    return {full, sliding};
  }

  // Before masking_utils, each of Gemma's sliding layers cut its own copy of the mask.
  Tensor mask_for(const DecoderBlock& block, const Tensor& mask) const {
    const Job& job = parts_.job;
    if (!traits_.sandwich_norms || !block.sliding || job.attention == Attention::FlashAttention2 ||
        job.transformers >= transformers_since::kBooleanMasks) {
      return mask;
    }
    Tensor outside = empty_like("mask", mask, DType::Bool);
    outside = pointwise("mask", outside);
    return pointwise("mask", mask, outside);
  }

  Tensor layer(const DecoderBlock& block, const Tensor& x, const Positions& positions,
               KvCache* cache) const {
    const Tensor mask = mask_for(block, positions.mask);
    Attended attended = call_attention(block, (*block.before_attention)(x), mask, positions, cache);
    const Tensor residual = join(x, block.after_attention, std::move(attended.output));
    Tensor branch = block.mlp->use((*block.before_mlp)(residual),
                                   [&](const Tensor& input) { return mlp(block, input); });
    return join(residual, block.after_mlp, std::move(branch));
  }

  // The hidden states are passed by keyword.
  Attended call_attention(const DecoderBlock& block, const Tensor& x, const Tensor& mask,
                          const Positions& positions, KvCache* cache) const {
    const auto weights = std::make_shared<Tensor>();
    const auto forward = [this, &block, mask, rotary = positions.rotary, cache,
                          weights](const Tensors& inputs) {
      Attended attended = attend(block, inputs[0], mask, rotary, cache);
      *weights = std::move(attended.weights);
      return Tensors{std::move(attended.output)};
    };
    Tensor output = block.attention->call({x}, forward, 0)[0];
    return {std::move(output), std::exchange(*weights, {})};
  }

  Tensor join(const Tensor& residual, const Module* norm, Tensor branch) const {
    if (norm != nullptr) branch = (*norm)(branch);
    return residual +
           (traits_.multipliers ? scale(branch) : dropout(branch, config_.residual_dropout));
  }

  Tensor split_heads(const Tensor& x) const {
    return reshape(x, {x.size(0), x.size(1), x.size(2) / config_.head_dim, config_.head_dim});
  }

  Attended attend(const DecoderBlock& block, const Tensor& x, const Tensor& mask,
                  const RotaryTables& rotary, KvCache* cache) const {
    // Qwen3 normalises each projection at once; Gemma 3 after all three, with the heads first.
    const bool norms_early = traits_.head_norms && traits_.norm == Norm::LlamaRms;
    const auto project = [&](const Module& projection, const Module* norm) {
      const Tensor heads = split_heads(projection(x));
      return transpose(norms_early && norm != nullptr ? (*norm)(heads) : heads, 1, 2);
    };
    Tensor query, key, value, qkv;
    if (traits_.fused_projections) {
      qkv = (*block.qkv)(x);
      query = slice(qkv, -1, config_.heads * config_.head_dim);
      key = slice(qkv, -1, config_.kv_heads * config_.head_dim);
      value = slice(qkv, -1, config_.kv_heads * config_.head_dim);
      for (Tensor* part : {&query, &key, &value}) *part = transpose(split_heads(*part), 1, 2);
    } else {
      query = project(*block.q, block.q_norm);
      key = project(*block.k, block.k_norm);
      value = project(*block.v, nullptr);
    }
    if (traits_.head_norms && !norms_early) {
      query = (*block.q_norm)(query);
      key = (*block.k_norm)(key);
    }

    if (parts_.hooks.rotate != nullptr) {
      parts_.hooks.rotate(query, key, rotary.cos, rotary.sin);
    } else {
      rotate(query, key, rotary, traits_.fused_projections);
    }
    if (cache != nullptr) cache->update(parts_.job, key, value);
    Attended attended = parts_.attention(query, key, value, {mask, config_.causal});
    attended.output = (*block.o)(attended.output);
    return attended;
  }

  Tensor mlp(const DecoderBlock& block, const Tensor& x) const {
    if (block.experts) return block.experts->forward(x);
    const auto activated = [&](const Tensor& gate) {
      return block.activation->use(gate, [&](const Tensor& input) {
        const auto scope = inside(block.mlp->id);
        return activate(input);
      });
    };
    if (traits_.fused_projections) {
      const auto [gate, up, none] = split_last((*block.gate_up)(x), 2);
      const Tensor hidden = up * activated(gate);
      return (*block.down)(hidden);
    }
    Tensor hidden = (*block.gate)(x);
    hidden = activated(hidden);
    hidden = hidden * (*block.up)(x);
    return (*block.down)(hidden);
  }

  Traits traits_;
  Module* final_norm_ = nullptr;
  Module* rotary_ = nullptr;
  std::vector<DecoderBlock> blocks_;
};

}  // namespace

std::unique_ptr<Backbone> make_decoder(Parts& parts, const std::string& prefix) {
  return std::make_unique<Decoder>(parts, prefix);
}

}  // namespace dryfit::models
