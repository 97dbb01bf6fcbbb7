#pragma once

#include "job/job.h"
#include "models/layers.h"

namespace dryfit::training {

// PEFT's DoraLinearVariant and DoraEmbeddingVariant. At each call they make the whole adapted
// weight, for the norms of its rows.
struct DoraLayer {
  // These take the module's input, and the base layer's result for it.
  sim::Tensor adapted(const sim::Tensor& x, const sim::Tensor& result) const;
  sim::Tensor embedded(const sim::Tensor& ids, const sim::Tensor& result) const;

  const Job& job;
  const models::Module& module;
  const models::Module& dropout;
  const models::Module& down;
  const models::Module& up;
  const models::Module& magnitude;
};

// DoraLinearLayer.update_layer, for a module that is on the device and its new factors.
void measure_magnitudes(const Job& job, const models::Module& module, const sim::Tensor& down,
                        const sim::Tensor& up);

}  // namespace dryfit::training
