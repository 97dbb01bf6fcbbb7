#include "models/images.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "job/image_processor.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

const ProcessedImage& processed_image(const Job& job) {
  if (job.images.processed == nullptr) throw Error("a program asks for images that the job lacks");
  return *job.images.processed;
}

std::int64_t windows_in(const ProcessedImage& image) {
  std::int64_t count = 0;
  for (const Segments& alike : image.windows) count += alike.count;
  return count;
}

}  // namespace

sim::Tensors make_image_inputs(const Job& job, std::int64_t size) {
  sim::Tensors inputs;
  if (job.images.processed == nullptr) return inputs;
  for (const ImageTensor& tensor : job.images.processed->tensors) {
    Shape shape;
    for (const std::int64_t dim : tensor.shape)
      shape.push_back(dim == ImageTensor::kLength ? job.length : dim);
    shape[0] = checked_mul(shape[0], size);
    inputs.push_back(
        sim::empty(is_floating(tensor.dtype) ? "pixels" : "image layout", shape, tensor.dtype));
  }
  return inputs;
}

Tensor image_input(const Job& job, const Batch& batch, std::string_view name) {
  // Those that say which tokens are an image's are as small as the mask.
  if (name.ends_with("token_type_ids")) return batch.attention_mask;
  const std::vector<ImageTensor>& made = processed_image(job).tensors;
  const auto found = std::ranges::find(made, name, &ImageTensor::name);
  if (found == made.end()) throw Error("the image processor makes no {}", printable(name));
  const Tensor& input = batch.images.at(found - made.begin());
  // Trainer._prepare_input.
  const bool is_cast = job.uses_trainer() && job.parallel.as<Zero>() != nullptr;
  return is_cast && is_floating(input.dtype()) ? sim::to(input, job.dtype) : input;
}

std::optional<sim::Value> image_value(const Job& job, std::string_view name) {
  if (name == "images") return job.images.count;
  if (name == "image_tokens") return processed_image(job).tokens;
  if (name == "image_patches") return processed_image(job).patches;
  if (name == "image_windows") return windows_in(processed_image(job));
  if (name == "image_padded") return processed_image(job).is_padded;
  return std::nullopt;
}

Tensor attend_in_segments(const Job& job, std::int64_t segments, const Tensor& query,
                          const Tensor& key, const Tensor& value, const Attend& attend) {
  const ProcessedImage& image = processed_image(job);
  const std::int64_t images = image.patches > 0 ? query.size(2) / image.patches : 0;
  const bool in_windows = segments != images;
  if (query.size(0) != 1 || query.size(2) != images * image.patches ||
      (in_windows && segments != images * windows_in(image))) {
    throw Error("the segments of attention are neither images nor their windows");
  }
  const std::vector<Segments> runs =
      in_windows ? image.windows : std::vector<Segments>{{1, image.patches}};
  std::vector<std::int64_t> lengths;
  for (std::int64_t i = 0; i < images; ++i) {
    for (const Segments& run : runs) lengths.push_back(run.count * run.length);
  }

  const sim::Tensors queries = sim::split(query, lengths, 2);
  const sim::Tensors keys = sim::split(key, lengths, 2);
  const sim::Tensors values = sim::split(value, lengths, 2);
  sim::Tensors outputs;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const Segments& run = runs[i % runs.size()];
    if (run.count == 1) {
      outputs.push_back(attend(queries[i], keys[i], values[i]));
      continue;
    }
    const auto batched = [&](const Tensor& x) {
      return sim::transpose(sim::reshape(x, {x.size(1), run.count, run.length, x.size(3)}), 0, 1);
    };
    const Tensor output = attend(batched(queries[i]), batched(keys[i]), batched(values[i]));
    outputs.push_back(sim::reshape(output, {1, lengths[i], output.size(2), output.size(3)}));
  }
  return sim::cat(outputs, 1);
}

}  // namespace dryfit::models
