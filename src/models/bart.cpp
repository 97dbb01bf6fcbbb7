// BART, and the two models that are built from its layers: Whisper and Donut.

#include "job/releases.h"
#include "models/sublayers.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

// BART's tables of positions start with two rows that are never used.
constexpr std::int64_t kPositionOffset = 2;

struct BartBlock {
  const Module* info;
  ProjectedAttention self;
  Module* self_norm;
  ProjectedAttention cross;  // only in a decoder
  Module* cross_norm;
  PlainMlp mlp;
  Module* mlp_norm;
};

struct BartStack {
  Module* positions = nullptr;
  std::vector<BartBlock> blocks;
  Module* first_norm = nullptr;
  Module* last_norm = nullptr;
};

struct BartGiven {
  Tensor self_mask, cross_mask;
  KvCache* cache = nullptr;
};

// A decoder of text. Its subclasses say how the input is encoded.
class EncoderDecoder : public Backbone {
 public:
  Tensor forward(const Batch& batch, Output& output) const final {
    const Tensor encoded = encode(batch, output);
    output.logits.push_back(encoded);
    const Tensor embeddings = embed(pointwise("shifted labels", batch.labels));
    BartGiven given = {make_target_mask(parts_.job, embeddings)};
    if (config_.family == Family::Bart) {
      given.cross_mask = make_padding_mask(parts_.job, embeddings, encoded);
    } else {
      given.cache = cache_in(output);  // BART turns it off when it is given labels
    }
    const Tensor places = positions_of(*decoder_.positions, is_whisper() ? embeddings.size(0) : 1,
                                       embeddings.size(1));
    return run_stack(decoder_, embeddings + places, encoded, given);
  }

 protected:
  using Backbone::Backbone;

  virtual Tensor encode(const Batch& batch, Output& output) const = 0;

  bool is_whisper() const { return config_.family == Family::Whisper; }
  bool norms_first() const { return config_.family != Family::Bart; }

  BartStack make_stack(const std::string& name, const TextDecoder& sizes, bool decodes) {
    Modules& modules = parts_.modules;
    const std::int64_t rows = sizes.max_positions + (is_whisper() ? 0 : kPositionOffset);
    BartStack stack = {modules.embedding(name + ".embed_positions", rows, config_.hidden)};
    for (std::int64_t i = 0; i < sizes.layers; ++i) {
      stack.blocks.push_back(make_block(name + ".layers." + std::to_string(i), sizes, decodes));
    }
    if (!is_whisper()) stack.first_norm = norm(name + ".layernorm_embedding");
    if (norms_first()) stack.last_norm = norm(name + ".layer_norm");
    return stack;
  }

  BartStack make_encoder() {
    return make_stack("model.encoder",
                      {config_.layers, config_.heads, config_.intermediate, config_.max_positions},
                      false);
  }

  Tensor run_stack(const BartStack& stack, Tensor hidden, const Tensor& encoded,
                   const BartGiven& given) const {
    if (stack.first_norm != nullptr) hidden = (*stack.first_norm)(hidden);
    hidden = dropout(hidden, config_.residual_dropout);
    for (const BartBlock& block : stack.blocks) {
      hidden = run_block(
          block.info,
          [this, &block, given](const Tensors& in) { return layer(block, in[0], in[1], given); },
          {hidden, encoded});
    }
    return stack.last_norm != nullptr ? (*stack.last_norm)(hidden) : hidden;
  }

  BartStack decoder_;

 private:
  Module* norm(const std::string& name) {
    return parts_.modules.norm(name, Norm::Layer, config_.hidden);
  }

  ProjectedAttention make_attention(const std::string& name, std::int64_t heads) {
    const auto square = [&](const char* part, bool bias) {
      return parts_.modules.linear(name + part, config_.hidden, config_.hidden, bias);
    };
    ProjectedAttention attention = {state().add_module(name), heads};
    attention.k = square(".k_proj", !is_whisper());
    attention.v = square(".v_proj", true);
    attention.q = square(".q_proj", true);
    attention.o = square(".out_proj", true);
    attention.copies_heads = is_whisper();
    return attention;
  }

  BartBlock make_block(const std::string& name, const TextDecoder& sizes, bool decodes) {
    Modules& modules = parts_.modules;
    BartBlock block = {modules.block(name), make_attention(name + ".self_attn", sizes.heads),
                       norm(name + ".self_attn_layer_norm")};
    if (decodes) {
      block.cross = make_attention(name + ".encoder_attn", sizes.heads);
      block.cross_norm = norm(name + ".encoder_attn_layer_norm");
    }
    block.mlp = {state().add_module(name + ".mlp"), config_.activation, config_.activation_dropout,
                 modules.linear(name + ".fc1", config_.hidden, sizes.intermediate, true),
                 modules.linear(name + ".fc2", sizes.intermediate, config_.hidden, true)};
    block.mlp_norm = norm(name + ".final_layer_norm");
    return block;
  }

  template <typename Branch>
  Tensor with_residual(const Tensor& x, const Module& layer_norm, Branch branch) const {
    Tensor hidden = branch(norms_first() ? layer_norm(x) : x);
    hidden = dropout(hidden, config_.residual_dropout);
    hidden = x + hidden;
    return norms_first() ? hidden : layer_norm(hidden);
  }

  Tensor layer(const BartBlock& block, const Tensor& x, const Tensor& encoded,
               const BartGiven& given) const {
    Attended attended;
    Tensor hidden = with_residual(x, *block.self_norm, [&](const Tensor& y) {
      attended =
          block.self(parts_, y, y, {given.self_mask, static_cast<bool>(encoded)}, given.cache);
      return std::move(attended.output);
    });
    if (encoded) {
      hidden = with_residual(hidden, *block.cross_norm, [&](const Tensor& y) {
        attended = block.cross(parts_, y, encoded, {given.cross_mask, false}, given.cache);
        return std::move(attended.output);
      });
    }
    hidden = with_residual(hidden, *block.mlp_norm, block.mlp);
    return !encoded && is_whisper() && hidden.dtype() == DType::Float16 ? clamp(hidden) : hidden;
  }
};

class Bart final : public EncoderDecoder {
 public:
  explicit Bart(Parts& parts) : EncoderDecoder(parts) {
    parts.modules.input_embeddings =
        parts.modules.embedding("model.shared", config_.vocab, config_.hidden, true);
    encoder_ = make_encoder();
    decoder_ = make_stack("model.decoder", config_.decoder, true);
  }

 private:
  Tensor encode(const Batch& batch, Output& /*output*/) const override {
    const Tensor embeddings = embed(batch.inputs);
    const Tensor places = positions_of(*encoder_.positions, embeddings.size(0), embeddings.size(1));
    const BartGiven given = {make_padding_mask(parts_.job, embeddings, embeddings)};
    return run_stack(encoder_, embeddings + places, {}, given);
  }

  BartStack encoder_;
};

class Whisper final : public EncoderDecoder {
 public:
  explicit Whisper(Parts& parts) : EncoderDecoder(parts) {
    Modules& modules = parts.modules;
    first_ = modules.filters("model.encoder.conv1", {config_.hidden, config_.mel_bins, 3});
    first_->embeds_input = true;
    second_ = modules.filters("model.encoder.conv2", {config_.hidden, config_.hidden, 3});
    encoder_ = make_encoder();
    // The model freezes its sinusoids, and Transformers 5 thaws them as it loads.
    encoder_.positions->weight().trainable =
        parts.job.transformers >= transformers_since::kVersion5;
    modules.input_embeddings =
        modules.embedding("model.decoder.embed_tokens", config_.vocab, config_.hidden);
    decoder_ = make_stack("model.decoder", config_.decoder, true);
  }

 private:
  Tensor encode(const Batch& batch, Output& /*output*/) const override {
    const Shape frames = batch.inputs.shape().with(1, config_.hidden);
    Tensor embeddings = convolve(*first_, batch.inputs, frames);
    embeddings = gelu(embeddings);
    embeddings = gelu(convolve(*second_, embeddings, frames.with(2, config_.max_positions)));
    embeddings = transpose(embeddings, 1, 2);
    Tensor hidden = embeddings + positions_of(*encoder_.positions, 1, config_.max_positions);
    return run_stack(encoder_, std::move(hidden), {}, {});
  }

  Module* first_ = nullptr;
  Module* second_ = nullptr;
  BartStack encoder_;
};

class Donut final : public EncoderDecoder {
 public:
  explicit Donut(Parts& parts) : EncoderDecoder(parts), swin_(make_swin(parts, "encoder.")) {
    const std::string name = "decoder.model.decoder";
    parts.modules.input_embeddings =
        parts.modules.embedding(name + ".embed_tokens", config_.vocab, config_.hidden, true);
    decoder_ = make_stack(name, config_.decoder, true);
    const std::int64_t width = config_.swin.last_width();
    if (width != config_.hidden)
      bridge_ = parts.modules.linear("enc_to_dec_proj", width, config_.hidden, true);
  }

 private:
  Tensor encode(const Batch& batch, Output& output) const override {
    const Tensor encoded = swin_->forward(batch, output);
    return bridge_ != nullptr ? (*bridge_)(encoded) : encoded;
  }

  std::unique_ptr<Backbone> swin_;
  Module* bridge_ = nullptr;
};

}  // namespace

std::unique_ptr<Backbone> make_bart(Parts& parts) { return std::make_unique<Bart>(parts); }
std::unique_ptr<Backbone> make_whisper(Parts& parts) { return std::make_unique<Whisper>(parts); }
std::unique_ptr<Backbone> make_donut(Parts& parts) { return std::make_unique<Donut>(parts); }

}  // namespace dryfit::models
