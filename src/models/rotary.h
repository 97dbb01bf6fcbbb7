#pragma once

#include "job/job.h"
#include "sim/tensor.h"

namespace dryfit::models {

struct RotaryTables {
  sim::Tensor cos;
  sim::Tensor sin;
};

RotaryTables make_rotary_tables(const ModelConfig& config, const sim::Tensor& embeddings);

// apply_rotary_pos_emb, on [batch, heads, length, head_dim]. With `partial`, as Phi-3 does it: the
// rotated part is joined to the rest, even if there is none.
void rotate(sim::Tensor& query, sim::Tensor& key, const RotaryTables& tables, bool partial);

}  // namespace dryfit::models
