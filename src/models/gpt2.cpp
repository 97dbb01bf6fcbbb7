#include "job/releases.h"
#include "models/backbone.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

struct Gpt2Block {
  const Module* info;
  ModuleId attention_id, mlp_id;
  Module *before_attention, *qkv, *output, *before_mlp, *up, *down;
};

class Gpt2 final : public Backbone {
 public:
  Gpt2(Parts& parts, const std::string& prefix) : Backbone(parts) {
    parts.modules.input_embeddings =
        parts.modules.embedding(prefix + "wte", config_.vocab, config_.hidden);
    positions_ = parts.modules.embedding(prefix + "wpe", config_.max_positions, config_.hidden);
    for (std::int64_t i = 0; i < config_.layers; ++i) {
      blocks_.push_back(make_block(prefix + "h." + std::to_string(i)));
    }
    final_norm_ = parts.modules.norm(prefix + "ln_f", Norm::Layer, config_.hidden);
  }

  Tensor forward(const Batch& batch, Output& output) const override {
    const Tensor& ids = batch.inputs;
    KvCache* cache = cache_in(output);
    const Tensor embeddings = embed(ids);
    const Tensor places = empty("position ids", ids.shape().with(0, 1), DType::Int64);
    const Tensor place_embeddings = (*positions_)(places);
    Tensor hidden = embeddings + place_embeddings;
    const Tensor mask = make_mask(parts_.job, embeddings, false);
    hidden = dropout(hidden, config_.embedding_dropout);
    for (const Gpt2Block& block : blocks_) {
      hidden = run_block(block.info,
                         [this, &block, mask, cache](const Tensors& in) {
                           return layer(block, in[0], mask, cache);
                         },
                         {hidden});
    }
    return (*final_norm_)(hidden);
  }

 private:
  Gpt2Block make_block(const std::string& name) {
    Modules& modules = parts_.modules;
    const std::int64_t hidden = config_.hidden;
    Gpt2Block block = {modules.block(name), state().add_module(name + ".attn"),
                       state().add_module(name + ".mlp")};
    block.before_attention = modules.norm(name + ".ln_1", Norm::Layer, hidden);
    block.qkv = modules.linear(name + ".attn.c_attn", hidden, 3 * hidden, true);
    block.output = modules.linear(name + ".attn.c_proj", hidden, hidden, true);
    if (parts_.job.transformers < transformers_since::kVersion5) {
      Modules::add_buffer(modules.at(name + ".attn"), "bias",
                          {config_.max_positions, config_.max_positions}, DType::Bool);
    }
    block.before_mlp = modules.norm(name + ".ln_2", Norm::Layer, hidden);
    block.up = modules.linear(name + ".mlp.c_fc", hidden, config_.intermediate, true);
    block.down = modules.linear(name + ".mlp.c_proj", config_.intermediate, hidden, true);
    for (Module* product : {block.qkv, block.output, block.up, block.down})
      product->class_name = "Conv1D";
    return block;
  }

  Tensor layer(const Gpt2Block& block, const Tensor& x, const Tensor& mask, KvCache* cache) const {
    Tensor hidden = (*block.before_attention)(x);
    const Attended attended = attend(block, hidden, mask, cache);
    hidden = attended.output + x;
    const Tensor normalised = (*block.before_mlp)(hidden);
    const Tensor branch = mlp(block, normalised);
    return hidden + branch;
  }

  Attended attend(const Gpt2Block& block, const Tensor& x, const Tensor& mask,
                  KvCache* cache) const {
    const auto scope = inside(block.attention_id);
    auto [query, key, value] = split_last((*block.qkv)(x), 3);
    for (Tensor* part : {&key, &value, &query}) *part = heads_first(*part, config_.heads);
    if (cache != nullptr) cache->update(parts_.job, key, value);
    Attended attended = parts_.attention(query, key, value, {mask});
    attended.output = (*block.output)(attended.output);
    attended.output = dropout(attended.output, config_.residual_dropout);
    return attended;
  }

  Tensor mlp(const Gpt2Block& block, const Tensor& x) const {
    const auto scope = inside(block.mlp_id);
    Tensor hidden = (*block.up)(x);
    hidden = activate(hidden);
    hidden = (*block.down)(hidden);
    return dropout(hidden, config_.residual_dropout);
  }

  std::vector<Gpt2Block> blocks_;
  Module* positions_ = nullptr;
  Module* final_norm_ = nullptr;
};

}  // namespace

std::unique_ptr<Backbone> make_gpt2(Parts& parts, const std::string& prefix) {
  return std::make_unique<Gpt2>(parts, prefix);
}

}  // namespace dryfit::models
