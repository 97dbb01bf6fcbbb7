#pragma once

// The attention and the MLP from which the encoders, and the decoders that read them, are built.

#include "models/backbone.h"

namespace dryfit::models {

struct ProjectedAttention {
  ModuleId id = 0;
  std::int64_t heads = 0;
  Module *q = nullptr, *k = nullptr, *v = nullptr, *o = nullptr;
  bool copies_heads = false;  // Whisper scales its queries first, and makes all three contiguous

  // `source` is `x` for self-attention. Without `o` the result is not projected.
  Attended operator()(Parts& parts, const Tensor& x, const Tensor& source, const Masking& masking,
                      KvCache* cache = nullptr) const;
};

struct PlainMlp {
  ModuleId id = 0;
  Activation activation = Activation::Gelu;
  double dropout = 0;
  Module *up = nullptr, *down = nullptr;

  Tensor operator()(const Tensor& x) const;
};

// What ViT and Swin call the parts of a block, which LoRA's targets must match.
struct VisionNames {
  bool renamed;
  const char *q, *k, *v, *o, *up, *down;
};

VisionNames vision_names(const Job& job);
ProjectedAttention make_vision_attention(Modules& modules, const std::string& block,
                                         const VisionNames& names, std::int64_t width,
                                         std::int64_t heads, bool bias);
PlainMlp make_vision_mlp(Modules& modules, const std::string& block, const VisionNames& names,
                         std::int64_t width, std::int64_t inner, Activation activation);

// Runs a module made by Modules::filters.
Tensor convolve(const Module& filters, const Tensor& x, const Shape& shape);

// [batch, channels, height, width] to a view of [batch, patches, width of the model].
Tensor embed_patches(const Module& projection, const Tensor& pixels);

// The rows of a table of positions, looked up for each of `rows` sequences.
Tensor positions_of(const Module& table, std::int64_t rows, std::int64_t length);

}  // namespace dryfit::models
