#pragma once

// What a job is trained for, and the other models and the generation that this takes.

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "job/swift_options.h"

namespace dryfit {

struct Job;

// In the order of the setting's choices.
enum class Method : std::uint8_t {
  Sft,
  Dpo,
  Kto,
  Orpo,
  Cpo,
  Simpo,
  Reward,
  Grpo,
  Rloo,
  Distillation,
  Gkd,
  Ppo,  // which no Job has
};

// As --method takes it.
std::string_view name_of(Method method);
// As it is written in a sentence.
std::string_view title_of(Method method);

constexpr bool generates(Method method) {
  return method == Method::Grpo || method == Method::Rloo || method == Method::Distillation;
}
// Their trainers are in trl.experimental, and lack what the others have gained.
constexpr bool is_experimental(Method method) {
  return method == Method::Orpo || method == Method::Cpo || method == Method::Simpo;
}
constexpr bool has_teacher(Method method) {
  return method == Method::Distillation || method == Method::Gkd;
}
constexpr bool compares_pairs(Method method) {
  return method == Method::Dpo || method == Method::Reward || is_experimental(method);
}

// Where the log-probabilities come from that the model's own are held against.
enum class Reference : std::uint8_t { None, Model, WithoutAdapters };

// How TRL gets from hidden states to the log-probabilities of the labels.
enum class LogProbs : std::uint8_t {
  Eager,       // selective_log_softmax in PyTorch, over all logits
  Kernel,      // the same in Triton
  FlatKernel,  // Axolotl's, for which the logits of all texts are made one matrix
  Chunked,     // under use_liger_kernel, small tiles in PyTorch
  LigerDpo,    // before that, Liger's own loss
  Tiled,       // a fused head
};
// These never hold all logits.
constexpr bool is_fused(LogProbs way) { return way == LogProbs::Chunked || way == LogProbs::Tiled; }

// Whose compute_loss runs. Each framework with one of its own has a file in training/objectives/.
enum class LossCode : std::uint8_t {
  Usual,  // the Trainer's or TRL's
  LlamaFactory,
  Swift,
  LlamaFactoryV1,
  Unsloth,
};

// How SFT weighs each token's loss: DFT, EAFT, and ASFT with its reference.
enum class TokenWeights : std::uint8_t { Equal, Probability, Entropy, Anchored };

// GKD's, for a beta of 0, of 1, and between.
enum class Divergence : std::uint8_t { Forward, Reverse, Mixed };

struct Vllm {
  bool on_server = false;
  double share = 0;  // of the card
  bool sleeps = false;
  std::int64_t max_length = 0;
  std::int64_t ranks = 1;  // that share one copy
};

struct Rollouts {
  // At `length`. A job whose length is then changed has as much more or less of each.
  std::int64_t prompt = 0;
  std::int64_t completion = 0;
  std::int64_t length = 0;  // both, with their padding
  bool prompt_is_guess = false;

  std::int64_t micro_batches = 1;  // that are generated together
  std::int64_t iterations = 1;
  std::int64_t group = 1;       // completions of one prompt
  bool sorts_scores = false;    // for top_p
  bool gathers_weights = true;  // under ZeRO-3
  std::optional<Vllm> vllm;

  std::int64_t prompt_at(std::int64_t total) const { return part_at(prompt, total); }
  std::int64_t completion_at(std::int64_t total) const { return part_at(completion, total); }

 private:
  std::int64_t part_at(std::int64_t part, std::int64_t total) const {
    return part * total < length ? 1 : part * total / length;
  }
};

struct ObjectiveOptions {
  Method method = Method::Sft;
  LossCode code = LossCode::Usual;
  TokenWeights token_weights = TokenWeights::Equal;
  LogProbs log_probs = LogProbs::Tiled;
  Reference reference = Reference::None;
  std::int64_t precompute_batch = 0;  // where the reference is needed only before training
  bool drops_reference = false;       // then
  bool with_kl = false;               // KTO's second batch, of mismatched completions
  bool with_nll = false;              // the language model's own loss on the chosen texts
  Divergence divergence = Divergence::Mixed;
  bool disables_dropout = false;
  std::optional<Rollouts> generation;
  SwiftOptions swift;

  // Each is a job of its own that trains nothing, or null.
  std::shared_ptr<const Job> reference_model;
  std::shared_ptr<const Job> teacher_model;
  std::shared_ptr<const Job> reward_model;

  std::int64_t texts_in_sample() const { return compares_pairs(method) ? 2 : swift.texts; }
  // The reward model is a language model with one more head, and no classifier.
  bool has_value_head() const { return method == Method::Reward && code == LossCode::LlamaFactory; }
};

}  // namespace dryfit
