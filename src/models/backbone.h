#pragma once

#include <memory>

#include "job/job.h"
#include "models/attention.h"
#include "models/layers.h"
#include "sim/autograd.h"

namespace dryfit::models {

// The places where training/ changes how a forward pass runs. An absent one runs the stock code.
struct Hooks {
  Tensor (*run_block)(sim::Block block, const Tensor& input) = nullptr;
  bool embeddings_require_grad = false;
  void (*rotate)(Tensor& query, Tensor& key, const Tensor& cos, const Tensor& sin) = nullptr;
  Tensor (*gated_activation)(const Tensor& gate, const Tensor& up) = nullptr;
  Tensor (*head_and_loss)(const Tensor& hidden, const Tensor& weight,
                          const Tensor& labels) = nullptr;
};

// What a backbone is built on. It outlives the backbone.
struct Parts {
  const Job& job;
  Modules modules;
  Hooks hooks;
  AttentionFunction attention;
};

// Token ids to hidden states.
class Backbone {
 public:
  virtual ~Backbone() = default;
  // `cache` is absent when none is built.
  virtual Tensor forward(const Tensor& ids, KvCache* cache) const = 0;

  Module* embedding = nullptr;

 protected:
  explicit Backbone(Parts& parts) : parts_(parts), config_(parts.job.model) {}

  Tensor embed(const Tensor& ids) const;
  Tensor run_block(sim::Block block, const Tensor& input) const;
  Tensor activate(const Tensor& x) const;
  // [batch, length, heads * head_dim] as [batch, length, heads, head_dim].
  Tensor split_heads(const Tensor& x) const;

  Parts& parts_;
  const ModelConfig& config_;
};

// `prefix` is the start of the modules' names, such as "model.".
std::unique_ptr<Backbone> make_decoder(Parts& parts, const std::string& prefix);
std::unique_ptr<Backbone> make_gpt2(Parts& parts, const std::string& prefix);

// Registers the weights of a vision tower that text batches never run.
void add_idle_vision_tower(Parts& parts, const VisionTower& tower, const std::string& prefix);

}  // namespace dryfit::models
