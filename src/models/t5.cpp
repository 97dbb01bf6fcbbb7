#include "job/releases.h"
#include "models/sublayers.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

struct AttentionLayer {
  ProjectedAttention attention;
  Module* norm = nullptr;
};

struct T5Block {
  const Module* info;
  AttentionLayer self, cross;  // the second only in the decoder
  ModuleId mlp_id;
  Module *gate, *up, *down, *before_mlp;
};

struct T5Stack {
  std::vector<T5Block> blocks;
  Module *relative_bias, *norm;
};

// What a block is given beside the tensors that have gradients.
struct T5Given {
  Tensor self_mask, cross_mask, cross_bias;
  KvCache* cache;
};

// Keeps fp16 finite.
Tensor clamped(const Tensor& x) {
  if (x.dtype() != DType::Float16) return x;
  pointwise("isinf", pointwise("abs", x), DType::Bool);
  return clamp(x);
}

// The bucket of each pair of positions, worked out in about a dozen operators on integers.
Tensor position_buckets(std::int64_t length) {
  const Tensor distance = empty("relative positions", Shape{length, length}, DType::Int64);
  Tensor buckets = pointwise("buckets", distance);
  const Tensor magnitude = pointwise("abs", distance);
  const Tensor near = pointwise("lt", magnitude, DType::Bool);
  Tensor far = pointwise("log", magnitude);
  far = pointwise("min", far, empty_like("limit", far));
  in_place("add", buckets, pointwise("where", far, near));
  return buckets;
}

class T5 final : public Backbone {
 public:
  explicit T5(Parts& parts) : Backbone(parts) {
    parts.modules.input_embeddings =
        parts.modules.embedding("shared", config_.vocab, config_.hidden);
    encoder_ = make_stack("encoder", config_.layers, false);
    decoder_ = make_stack("decoder", config_.decoder.layers, true);
  }

  Tensor forward(const Batch& batch, Output& output) const override {
    const Tensor encoded = run_stack(encoder_, batch.inputs, {}, nullptr);
    output.logits.push_back(encoded);
    const Tensor decoded =
        run_stack(decoder_, pointwise("shifted labels", batch.labels), encoded, cache_in(output));
    return config_.tied_embeddings ? scale(decoded) : decoded;
  }

 private:
  T5Stack make_stack(const std::string& name, std::int64_t layers, bool decodes) {
    Modules& modules = parts_.modules;
    const std::int64_t hidden = config_.hidden;
    T5Stack stack = {};
    for (std::int64_t i = 0; i < layers; ++i) {
      const std::string prefix = name + ".block." + std::to_string(i);
      T5Block block = {modules.block(prefix)};
      block.self.attention = make_attention(prefix + ".layer.0.SelfAttention");
      if (i == 0) {
        stack.relative_bias =
            modules.embedding(prefix + ".layer.0.SelfAttention.relative_attention_bias",
                              config_.position_buckets, config_.heads);
      }
      block.self.norm = modules.norm(prefix + ".layer.0.layer_norm", Norm::T5, hidden);
      if (decodes) {
        block.cross = {make_attention(prefix + ".layer.1.EncDecAttention"),
                       modules.norm(prefix + ".layer.1.layer_norm", Norm::T5, hidden)};
      }
      add_mlp(block, prefix + (decodes ? ".layer.2" : ".layer.1"));
      stack.blocks.push_back(block);
    }
    stack.norm = modules.norm(name + ".final_layer_norm", Norm::T5, hidden);
    return stack;
  }

  ProjectedAttention make_attention(const std::string& name) {
    Modules& modules = parts_.modules;
    const std::int64_t inner = config_.heads * config_.head_dim;
    const auto inward = [&](const char* part) {
      return modules.linear(name + part, config_.hidden, inner, false);
    };
    return {state().add_module(name),
            config_.heads,
            inward(".q"),
            inward(".k"),
            inward(".v"),
            modules.linear(name + ".o", inner, config_.hidden, false)};
  }

  void add_mlp(T5Block& block, const std::string& layer) {
    Modules& modules = parts_.modules;
    const std::string name = layer + ".DenseReluDense";
    const auto widening = [&](const char* part) {
      return modules.linear(name + part, config_.hidden, config_.intermediate, false);
    };
    block.mlp_id = state().add_module(name);
    block.gate = widening(config_.gated_mlp ? ".wi_0" : ".wi");
    if (config_.gated_mlp) block.up = widening(".wi_1");
    block.down = modules.linear(name + ".wo", config_.intermediate, config_.hidden, false);
    block.down->keeps_precision = true;
    if (parts_.job.dtype == DType::Float16) block.down->weight().dtype = DType::Float32;
    block.before_mlp = modules.norm(layer + ".layer_norm", Norm::T5, config_.hidden);
  }

  // With `encoded`, it is the decoder.
  Tensor run_stack(const T5Stack& stack, const Tensor& ids, const Tensor& encoded,
                   KvCache* cache) const {
    const Job& job = parts_.job;
    const Tensor embeddings = embed(ids);
    const std::int64_t length = ids.size(1);
    T5Given given = {.cache = cache};
    given.self_mask = encoded ? make_target_mask(job, embeddings)
                              : make_padding_mask(job, embeddings, embeddings);
    if (encoded) given.cross_mask = make_padding_mask(job, embeddings, encoded);
    Tensor hidden = dropout(embeddings, config_.residual_dropout);

    Tensor bias = (*stack.relative_bias)(position_buckets(length));
    bias = reshape(transpose(transpose(bias, 1, 2), 0, 1), {1, config_.heads, length, length});
    if (encoded) {
      const DType dtype = state().autocast.value_or(embeddings.dtype());
      given.cross_bias =
          empty("zero bias", Shape{1, config_.heads, length, encoded.size(1)}, dtype);
    }
    if (job.transformers < transformers_since::kT5Sdpa) {
      // The masks were added to the biases once, for all layers.
      if (given.self_mask) bias = bias + std::exchange(given.self_mask, {});
      if (given.cross_mask)
        given.cross_bias = given.cross_bias + std::exchange(given.cross_mask, {});
    }
    for (const T5Block& block : stack.blocks) {
      hidden = run_block(
          block.info, [this, &block, given](const Tensors& in) { return layer(block, in, given); },
          {hidden, bias, encoded});
    }
    hidden = (*stack.norm)(hidden);
    return dropout(hidden, config_.residual_dropout);
  }

  Tensor layer(const T5Block& block, const Tensors& inputs, const T5Given& given) const {
    const Tensor& x = inputs[0];
    const Tensor& bias = inputs[1];
    const Tensor& encoded = inputs[2];
    Attended hidden =
        attend(block.self, x, {}, {given.self_mask, static_cast<bool>(encoded), bias}, given.cache);
    hidden.output = clamped(hidden.output);
    if (encoded) {
      hidden = attend(block.cross, hidden.output, encoded,
                      {given.cross_mask, false, given.cross_bias}, given.cache);
      hidden.output = clamped(hidden.output);
    }
    hidden.output = feed_forward(block, hidden.output);
    return clamped(hidden.output);
  }

  Attended attend(const AttentionLayer& layer, const Tensor& x, const Tensor& source,
                  const Masking& masking, KvCache* cache) const {
    const Tensor normalised = (*layer.norm)(x);
    Attended attended =
        layer.attention(parts_, normalised, source ? source : normalised, masking, cache);
    attended.output = x + dropout(attended.output, config_.residual_dropout);
    return attended;
  }

  Tensor feed_forward(const T5Block& block, const Tensor& x) const {
    const Tensor branch = mlp(block, (*block.before_mlp)(x));
    return x + dropout(branch, config_.residual_dropout);
  }

  Tensor mlp(const T5Block& block, const Tensor& x) const {
    const auto scope = inside(block.mlp_id);
    Tensor activated = (*block.gate)(x);
    activated = activate(activated);
    const Tensor linear = block.up != nullptr ? (*block.up)(x) : Tensor();
    Tensor hidden = linear ? activated * linear : std::move(activated);
    hidden = dropout(hidden, config_.residual_dropout);
    if (const Parameter& weight = block.down->weight(); weight.kind != Parameter::Kind::Quantised) {
      hidden = to(hidden, weight.read().dtype());
    }
    return (*block.down)(hidden);
  }

  T5Stack encoder_;
  T5Stack decoder_;
};

}  // namespace

std::unique_ptr<Backbone> make_t5(Parts& parts) { return std::make_unique<T5>(parts); }

}  // namespace dryfit::models
