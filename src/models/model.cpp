#include "models/model.h"

#include "job/releases.h"
#include "sim/ops.h"

namespace dryfit::models {

using namespace sim;

Model::Model(const Job& job) : parts{job, Modules(job.dtype), {}, AttentionFunction(job)} {
  const ModelConfig& config = job.model;
  if (config.vision) add_idle_vision_tower(parts, *config.vision, "model.");
  backbone_ = config.family == Family::Gpt2
                  ? make_gpt2(parts, "transformer.")
                  : make_decoder(parts, config.vision ? "model.language_model." : "model.");

  Modules& modules = parts.modules;
  switch (job.task) {
    case Task::CausalLm:
      head_ = modules.linear("lm_head", config.hidden, config.vocab, false);
      if (config.tied_embeddings) {
        head_->stock->parameters.front() = backbone_->embedding->stock->parameters.front();
      }
      break;
    case Task::SequenceClassification:
      head_ = modules.linear("score", config.hidden, config.labels, false);
      break;
    case Task::QuestionAnswering:
      head_ = modules.linear("qa_outputs", config.hidden, 2, true);
      break;
  }
  head_->role = Module::Role::Head;
}

Output Model::forward(const Batch& batch) const {
  Simulation& simulation = state();
  const Scoped phase(simulation.phase, Phase::Forward);
  const Scoped site(simulation.site, {0, Category::Activations});
  Output output;
  const Tensor hidden =
      backbone_->forward(batch.ids, parts.job.use_cache ? &output.cache : nullptr);

  simulation.phase = Phase::Loss;
  simulation.site = {head_->id, Category::Logits};
  switch (parts.job.task) {
    case Task::CausalLm:
      predict_next_tokens(hidden, batch.labels, output);
      break;
    case Task::SequenceClassification:
      classify(hidden, batch.labels, output);
      break;
    case Task::QuestionAnswering:
      find_answer(hidden, batch.labels, output);
      break;
  }
  return output;
}

void Model::predict_next_tokens(const Tensor& hidden, const Tensor& labels, Output& output) const {
  const Job& job = parts.job;
  if (parts.hooks.head_and_loss != nullptr) {
    output.loss = parts.hooks.head_and_loss(hidden, head_->weight().tensor, labels);
    return;
  }
  Tensor logits = (*head_)(hidden);
  if (job.model.family == Family::Granite) logits = scale(logits);
  if (job.model.logit_softcap) {
    logits = scale(logits);
    logits = tanh(logits);
    logits = scale(logits);
  }
  // These two were late to take the loss that the other models share.
  const bool own_narrow_loss =
      job.model.family == Family::Gpt2 && job.transformers < transformers_since::kShiftsLabels;
  const bool own_masked_loss =
      job.model.vision && job.transformers < transformers_since::kSharedMultimodalLoss;
  const DType loss_dtype = own_narrow_loss ? logits.dtype() : DType::Float32;
  if (own_masked_loss || job.transformers < transformers_since::kUpcastInLoss)
    logits = to(logits, loss_dtype);
  output.logits = {logits};

  const Tensor wide = to(logits, loss_dtype);
  const bool shifts_labels =
      !own_masked_loss && job.transformers >= transformers_since::kShiftsLabels;
  Tensor predictions = shifts_labels ? wide : slice(wide, 1, job.length - 1);
  const std::int64_t unpadded = std::max<std::int64_t>(job.length - (job.padded ? 2 : 1), 1);
  predictions = own_masked_loss ? gather(predictions, labels, predictions.shape().with(1, unpadded))
                                : contiguous(predictions);
  const Tensor padded_labels = shifts_labels ? pad_last(labels, job.length + 1) : labels;
  const Tensor targets = contiguous(slice(padded_labels, 1, predictions.size(1)));
  output.loss = cross_entropy(predictions, targets);
}

void Model::classify(const Tensor& hidden, const Tensor& labels, Output& output) const {
  const Tensor per_token = (*head_)(hidden);
  const Tensor last_tokens = empty("token indices", labels.shape(), DType::Int64);
  output.logits = {gather(per_token, last_tokens, {hidden.size(0), per_token.size(2)})};
  output.loss = cross_entropy(output.logits[0], labels);
}

void Model::find_answer(const Tensor& hidden, const Tensor& labels, Output& output) const {
  const auto [starts, ends, none] = split_last((*head_)(hidden), 2);
  output.logits = {contiguous(starts), contiguous(ends)};
  const Tensor start_loss = cross_entropy(output.logits[0], labels);
  const Tensor end_loss = cross_entropy(output.logits[1], labels);
  output.loss = start_loss + end_loss;
}

}  // namespace dryfit::models
