#pragma once

// What a recorded model needs beside its program to be shown images.

#include <functional>
#include <optional>
#include <string_view>

#include "models/backbone.h"
#include "sim/ops/value.h"

namespace dryfit::models {

// What the processor adds to a batch of `size` samples.
sim::Tensors make_image_inputs(const Job& job, std::int64_t size);

// The forward pass's argument of this name.
Tensor image_input(const Job& job, const Batch& batch, std::string_view name);

// What a program calls job.images, job.image_tokens and so on. Absent for another name.
std::optional<sim::Value> image_value(const Job& job, std::string_view name);

// Gives [batch, length, heads, width] for operands of [batch, heads, length, width].
using Attend = std::function<Tensor(const Tensor& query, const Tensor& key, const Tensor& value)>;

// The loop of Qwen2-VL's tower, in which each of `segments` runs of patches attends to itself. They
// are the images, or their windows. An image's windows of one length run as one batch, which keeps
// the same bytes as a call for each and makes a trace far shorter.
Tensor attend_in_segments(const Job& job, std::int64_t segments, const Tensor& query,
                          const Tensor& key, const Tensor& value, const Attend& attend);

}  // namespace dryfit::models
