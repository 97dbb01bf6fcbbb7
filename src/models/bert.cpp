// BERT and RoBERTa.

#include "models/sublayers.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

struct BertBlock {
  const Module* info;
  ProjectedAttention attention;
  Module *attention_output, *after_attention, *up, *down, *after_mlp;
};

class Bert final : public Backbone {
 public:
  Bert(Parts& parts, const std::string& prefix) : Backbone(parts) {
    Modules& modules = parts.modules;
    const std::string name = prefix + "embeddings.";
    const auto add_positions = [&] {
      positions_ =
          modules.embedding(name + "position_embeddings", config_.max_positions, config_.hidden);
    };
    modules.input_embeddings =
        modules.embedding(name + "word_embeddings", config_.vocab, config_.hidden);
    if (config_.family == Family::Bert) add_positions();
    types_ = modules.embedding(name + "token_type_embeddings", config_.token_types, config_.hidden);
    norm_ = modules.norm(name + "LayerNorm", Norm::Layer, config_.hidden);
    if (positions_ == nullptr) add_positions();
    for (std::int64_t i = 0; i < config_.layers; ++i) {
      blocks_.push_back(make_block(prefix + "encoder.layer." + std::to_string(i)));
    }
  }

  Tensor forward(const Batch& batch, Output& /*output*/) const override {
    const Tensor embeddings = embed_all(batch.inputs);
    const Tensor mask = make_padding_mask(parts_.job, embeddings, embeddings);
    Tensor hidden = embeddings;
    for (const BertBlock& block : blocks_) {
      hidden = run_block(
          block.info, [this, &block, mask](const Tensors& in) { return layer(block, in[0], mask); },
          {hidden});
    }
    return hidden;
  }

 private:
  BertBlock make_block(const std::string& name) {
    Modules& modules = parts_.modules;
    const std::int64_t hidden = config_.hidden;
    const auto square = [&](const char* part) {
      return modules.linear(name + part, hidden, hidden, true);
    };
    return {
        modules.block(name),
        {state().add_module(name + ".attention.self"), config_.heads,
         square(".attention.self.query"), square(".attention.self.key"),
         square(".attention.self.value")},
        square(".attention.output.dense"),
        modules.norm(name + ".attention.output.LayerNorm", Norm::Layer, hidden),
        modules.linear(name + ".intermediate.dense", hidden, config_.intermediate, true),
        modules.linear(name + ".output.dense", config_.intermediate, hidden, true),
        modules.norm(name + ".output.LayerNorm", Norm::Layer, hidden),
    };
  }

  Tensor embed_all(const Tensor& ids) const {
    const Tensor words = embed(ids);
    const Tensor types = positions_of(*types_, ids.size(0), ids.size(1));
    Tensor sum = words + types;
    // RoBERTa counts positions past each row's own padding.
    const Tensor places =
        positions_of(*positions_, config_.family == Family::Bert ? 1 : ids.size(0), ids.size(1));
    sum = sum + places;
    sum = (*norm_)(sum);
    return dropout(sum, config_.residual_dropout);
  }

  Tensor join(const Module& projection, const Module& norm, const Tensor& x,
              const Tensor& residual) const {
    Tensor branch = projection(x);
    branch = dropout(branch, config_.residual_dropout);
    return norm(branch + residual);
  }

  Tensor layer(const BertBlock& block, const Tensor& x, const Tensor& mask) const {
    Attended attended = block.attention(parts_, x, x, {mask, false});
    attended.output = join(*block.attention_output, *block.after_attention, attended.output, x);
    Tensor hidden = (*block.up)(attended.output);
    {
      const auto in_mlp = inside(block.up->id);
      hidden = activate(hidden);
    }
    return join(*block.down, *block.after_mlp, hidden, attended.output);
  }

  Module* positions_ = nullptr;
  Module* types_ = nullptr;
  Module* norm_ = nullptr;
  std::vector<BertBlock> blocks_;
};

}  // namespace

std::unique_ptr<Backbone> make_bert(Parts& parts, const std::string& prefix) {
  return std::make_unique<Bert>(parts, prefix);
}

}  // namespace dryfit::models
