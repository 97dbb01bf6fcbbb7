// What the rest of dryfit asks of a model, for the hand-written families.

#include "input/config_values.h"
#include "job/releases.h"

namespace dryfit {
namespace {

std::vector<Task> tasks_of(Family family) {
  using enum Task;
  switch (family) {
    case Family::Bert:
    case Family::Roberta:
      return {MaskedLm, SequenceClassification, QuestionAnswering, Embedding};
    case Family::T5:
    case Family::Bart:
      return {Seq2Seq};
    case Family::Whisper:
      return {SpeechToText};
    case Family::Vit:
    case Family::Swin:
      return {ImageClassification};
    case Family::Donut:
      return {ImageToText};
    default:
      return {CausalLm, SequenceClassification, QuestionAnswering, Embedding};
  }
}

bool has_stock_head(Family family, Task task) {
  if (task == Task::Embedding) return true;
  if (family == Family::Granite) return task == Task::CausalLm;
  const bool gemma =
      family == Family::Gemma || family == Family::Gemma2 || family == Family::Gemma3;
  return task != Task::QuestionAnswering || (!gemma && family != Family::Phi3);
}

Version first_with_sdpa(Family family) {
  switch (family) {
    case Family::Mistral:
      return {4, 37};
    case Family::Gpt2:
      return {4, 42};
    case Family::Phi3:
    case Family::Roberta:
      return {4, 45};
    case Family::Gemma2:
      return {4, 48};
    case Family::Bert:
    case Family::Vit:
    case Family::Donut:
      return {4, 41};
    case Family::Swin:
      return transformers_since::kRenamesVisionLayers;
    case Family::T5:
      return transformers_since::kT5Sdpa;
    default:
      return {4, 36};
  }
}

}  // namespace

void describe_family(ModelConfig& model) {
  const Family family = model.family;
  for (const Task task : tasks_of(family)) {
    model.classes.push_back(
        {.task = task, .flash = !has_position_bias(model), .stock = has_stock_head(family, task)});
  }
  model.first_sdpa = first_with_sdpa(family);
  model.positions = family == Family::T5   ? Positions::Relative
                    : model.rotary_dim > 0 ? Positions::Rotary
                                           : Positions::Table;
  model.reserved_positions = family == Family::Roberta ? 2 : 0;
  model.decoder_only = is_decoder_only(family);
  model.has_vision_tower = model.vision.has_value();
  model.has_experts = model.experts.has_value();
}

}  // namespace dryfit
