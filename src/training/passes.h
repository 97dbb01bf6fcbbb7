#pragma once

// One micro-batch, forward and backward.

#include "training/engine.h"

namespace dryfit::training {

// Under the job's autocast. The Trainer also gets fp32 copies of what is returned.
models::Output forward(const models::Model& model, Engine& engine, const models::Batch& batch);

void backward_from(Engine& engine, const sim::Tensor& loss);

// The loss of a batch, with nothing else of the output left alive.
sim::Tensor compute_loss(const models::Model& model, Engine& engine, const models::Batch& batch);

// sentence-transformers' MultipleNegativesRankingLoss, or with a mini-batch its cached form.
void run_contrastive(const models::Model& model, Engine& engine, const models::Batch& batch);

// The Trainer's evaluation loop. Returns the bytes of predictions that end up on the host.
Bytes evaluate(const models::Model& model, Engine& engine, const Evaluation& evaluation);

}  // namespace dryfit::training
