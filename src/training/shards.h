#pragma once

// What the engines that spread a model over several ranks share.

#include <vector>

#include "job/job.h"
#include "models/layers.h"
#include "sim/autograd.h"

namespace dryfit::training {

using Parameters = std::vector<models::Parameter*>;

// A one-dimensional tensor that belongs to no module.
sim::Tensor flat_buffer(const char* name, Category category, std::int64_t elements, DType dtype,
                        StreamId stream = 0);

// A trainable parameter of the optimizer's own, in the place of the model's.
models::Parameter stand_in(sim::Tensor tensor);

// model.to(device), for all that is not there yet.
void move_to_device(const models::Modules& modules);

// Without buffers.
Parameters weights_of(const models::Modules& modules);

// The trainable ones, in the optimizer's groups. The Trainer spares vectors from weight decay,
// unless DeepSpeed's config names the optimizer.
std::vector<Parameters> optimizer_groups(const Job& job, const Zero& zero,
                                         const Parameters& parameters);

// The elements of `dtype` that a parameter takes up. Quantised ones are packed.
std::int64_t stored_elements(const models::Parameter& parameter, DType dtype);

// Lets the parameter have gradients, which reach Simulation::on_gradient under `number`.
void watch_gradient(const models::Parameter& parameter, std::size_t number);

// DeepSpeed casts the whole model, adapters too, to the dtype that it trains in.
void cast_for_deepspeed(const Job& job, const Parameters& parameters);

// Sends rank 0's weights to the others in flat pieces, two at a time, as DDP and FSDP1 begin.
void broadcast(const Parameters& parameters);

// The fp32 moments of an optimizer that runs on the host, for one element.
Bytes host_state_bytes(const Job& job);

}  // namespace dryfit::training
