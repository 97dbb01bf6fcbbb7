#pragma once

// Forward passes as ms-swift's trainers make them.

#include "training/objectives/objective.h"

namespace dryfit::training {

// The tokens of a row that get logits. Any that is not an image's may have a label.
std::int64_t labelled_tokens(const Job& job, const models::Batch& batch);

// With SwiftMixin.prepare_logits_to_keep, and no labels.
sim::Tensor labelled_logits(const Runner& runner, const models::Batch& batch, std::int64_t kept);

// The same with labels, so that the model takes its own loss. There are no logits if it is fused.
models::Output labelled_loss(const Runner& runner, const models::Batch& batch, std::int64_t kept);

// Each has a file of its name.
std::unique_ptr<Objective> make_swift(models::Model& model);
std::unique_ptr<Objective> make_swift_on_policy(models::Model& model);

}  // namespace dryfit::training
