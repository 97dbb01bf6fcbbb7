#include "trace/frames.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

// Functions of PyTorch, Transformers, DeepSpeed, Lightning and Keras, without leading underscores.
// "*" stands for the rest of a name.
constexpr std::pair<Phase, std::string_view> kFunctions[] = {
    {Phase::Resuming,
     "load_optimizer_and_scheduler load_from_checkpoint load_checkpoint deepspeed_load_checkpoint "
     "load_zero_checkpoint load_state restore restore_* resume_*"},
    {Phase::Saving,
     "save save_* state_dict get_state_dict full_post_state_dict_hook zero3_consolidated*"},
    {Phase::Generation, "generate_single_turn"},
    {Phase::Scoring, "generate_and_score_completions compute_ref_log_probs"},
    {Phase::Evaluation,
     "evaluate evaluation_* prediction_step prediction_loop predict validation_* validate "
     "test_step "
     "generate nested_concat torch_pad_and_concatenate"},
    {Phase::Loading,
     "from_pretrained from_preset load_pretrained_model load_state_dict* load_and_format_params "
     "convert to cuda "
     "materialize_copy move_model_to_device prepare_model* initialize initialize_optimizer_states "
     "init_train_state __init__"},
    {Phase::Optimizer,
     "adam adamw sgd multi_tensor_* single_tensor_* fused_adam* init_group init_state "
     "optimizer_step "
     "clip_grad* unscale_* apply_gradients"},
    {Phase::Backward,
     "backward engine_run_backward run_backward recompute_fn torch::autograd::engine*"},
    {Phase::Loss,
     "cross_entropy fixed_cross_entropy forcausallmloss log_softmax selective_log_softmax nll_loss "
     "compute_log_probs"},
    {Phase::Forward, "forward"},
};

}  // namespace

Phase phase_of_frame(std::string_view function, std::string_view file) {
  std::string name = to_lower(function);
  if (name != "__init__") name.erase(0, name.find_first_not_of('_'));
  const bool of_optimizer =
      file.find("optim") != std::string_view::npos || file.find("/zero/") != std::string_view::npos;
  if (of_optimizer && name == "step") return Phase::Optimizer;
  if (of_optimizer && name == "load_state_dict") return Phase::Resuming;
  for (const auto& [phase, patterns] : kFunctions) {
    if (matches_any(name, split(patterns, " "))) return phase;
  }
  return Phase::Unknown;
}

// Evaluation runs forward passes, and so does backward under a checkpoint. Otherwise the innermost
// frame decides: Lightning runs its whole step inside the optimizer's.
Phase phase_of_stack(std::span<const Phase> frames) {
  const auto has = [&](Phase phase) { return std::ranges::count(frames, phase) > 0; };
  // TRL generates within the function that then scores.
  if (has(Phase::Generation) || (has(Phase::Scoring) && has(Phase::Evaluation)))
    return Phase::Generation;
  if (has(Phase::Scoring) && !has(Phase::Loss)) return Phase::Scoring;
  for (const Phase outer : {Phase::Resuming, Phase::Saving, Phase::Evaluation, Phase::Backward}) {
    if (has(outer)) return outer;
  }
  // A model casts and builds things as it runs too.
  const bool running = has(Phase::Forward) || has(Phase::Loss) || has(Phase::Optimizer);
  const auto innermost = std::ranges::find_if(frames, [&](Phase phase) {
    return phase != Phase::Unknown && !(running && phase == Phase::Loading);
  });
  return innermost == frames.end() ? Phase::Unknown : *innermost;
}

}  // namespace dryfit
