#include "models/sublayers.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

struct VitBlock {
  const Module* info;
  ProjectedAttention attention;
  Module *before_attention, *before_mlp;
  PlainMlp mlp;
};

class Vit final : public Backbone {
 public:
  explicit Vit(Parts& parts) : Backbone(parts) {
    Modules& modules = parts.modules;
    const auto& [size, patch, channels] = config_.image;
    const std::int64_t patches = (size.height / patch) * (size.width / patch);
    tokens_ = &modules.at("vit.embeddings");
    modules.add_parameter(*tokens_, "cls_token", {1, 1, config_.hidden}, Parameter::Kind::Matrix);
    modules.add_parameter(*tokens_, "position_embeddings", {1, patches + 1, config_.hidden},
                          Parameter::Kind::Matrix);
    projection_ = modules.filters("vit.embeddings.patch_embeddings.projection",
                                  {config_.hidden, channels, patch, patch});
    projection_->parent->embeds_input = true;
    const VisionNames names = vision_names(parts.job);
    for (std::int64_t i = 0; i < config_.layers; ++i) {
      blocks_.push_back(make_block(
          (names.renamed ? "vit.layers." : "vit.encoder.layer.") + std::to_string(i), names));
    }
    norm_ = modules.norm("vit.layernorm", Norm::Layer, config_.hidden);
  }

  Tensor forward(const Batch& batch, Output& /*output*/) const override {
    const Tensor pixels = to(batch.inputs, projection_->weight().tensor.dtype());
    const Tensor embeddings = embed_all(pixels);
    Tensor hidden = embeddings;
    for (const VitBlock& block : blocks_) {
      hidden = run_block(
          block.info, [this, &block](const Tensors& in) { return layer(block, in[0]); }, {hidden});
    }
    return (*norm_)(hidden);
  }

 private:
  VitBlock make_block(const std::string& name, const VisionNames& names) {
    Modules& modules = parts_.modules;
    const Module* info = modules.block(name);
    return {info,
            make_vision_attention(modules, name, names, config_.hidden, config_.heads,
                                  config_.qkv_bias),
            modules.norm(name + ".layernorm_before", Norm::Layer, config_.hidden),
            modules.norm(name + ".layernorm_after", Norm::Layer, config_.hidden),
            make_vision_mlp(modules, name, names, config_.hidden, config_.intermediate,
                            config_.activation)};
  }

  Tensor embed_all(const Tensor& pixels) const {
    Tensor sum = embed_patches(*projection_, pixels);
    sum = cat(1, expand(tokens_->stock->tensor(0), sum.shape().with(1, 1)), sum);
    sum = sum + tokens_->stock->tensor(1);
    return dropout(sum, config_.residual_dropout);
  }

  Tensor layer(const VitBlock& block, const Tensor& x) const {
    Tensor hidden = (*block.before_attention)(x);
    Attended attended = block.attention(parts_, hidden, hidden, {.causal = false});
    hidden = std::move(attended.output);
    hidden = dropout(hidden, config_.residual_dropout);
    const Tensor residual = hidden + x;
    hidden.reset();
    hidden = block.mlp((*block.before_mlp)(residual));
    hidden = dropout(hidden, config_.residual_dropout);
    return hidden + residual;
  }

  Module* tokens_ = nullptr;
  Module* projection_ = nullptr;
  Module* norm_ = nullptr;
  std::vector<VitBlock> blocks_;
};

}  // namespace

std::unique_ptr<Backbone> make_vit(Parts& parts) { return std::make_unique<Vit>(parts); }

}  // namespace dryfit::models
