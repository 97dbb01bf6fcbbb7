#pragma once

// What Transformers' image processors make of an image, by size alone.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/model_config.h"

namespace dryfit {

// A tensor that the processor adds to a sample. A batch joins them along the first dimension.
struct ImageTensor {
  static constexpr std::int64_t kLength = -1;  // stands for the sample's tokens

  std::string name;  // of the forward pass's argument
  std::vector<std::int64_t> shape;
  DType dtype = DType::Int64;
};

// So many runs of patches, each of which attends only to itself.
struct Segments {
  std::int64_t count = 0;
  std::int64_t length = 0;
};

struct ProcessedImage {
  ImageSize size;  // after resizing; of one tile
  std::int64_t tiles = 1;
  std::int64_t tokens = 0;        // the placeholders in the text that its features replace
  std::int64_t patches = 0;       // where the batch is one row of them
  bool is_padded = false;         // its patches are filled up to a fixed number
  std::vector<Segments> windows;  // of a tower whose attention has them
  std::vector<ImageTensor> tensors;
};

struct PixelLimits {
  std::optional<std::int64_t> least;
  std::optional<std::int64_t> most;
};

class ImageProcessor {
 public:
  // `name` is the class's, less "ImageProcessor". `model` must outlive this.
  ImageProcessor(std::string_view name, const ModelConfig& model, PixelLimits given);

  static bool is_modelled(std::string_view name);

  // Whether min_pixels and max_pixels mean anything to it.
  bool limits_area() const;
  // Whether it has settings that the model's config does not imply.
  bool needs_its_config() const;

  // Throws Error for a size that the real one refuses. The tensors are for `count` such images.
  ProcessedImage operator()(ImageSize size, std::int64_t count) const;

  struct Keys;
  struct Kind;

 private:
  const Kind* kind_;
  const ModelConfig& model_;
  PixelLimits given_;
};

}  // namespace dryfit
