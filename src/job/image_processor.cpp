#include "job/image_processor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/bytes.h"
#include "core/checked.h"
#include "core/error.h"
#include "core/text.h"

namespace dryfit {

namespace {

using nlohmann::json;
using Count = std::int64_t;

constexpr Count kChannels = 3;
constexpr Count kWidestPatch = 1 << 12;
constexpr Count kWidestTile = 1 << 16;
constexpr Count kMostTiles = 1 << 8;
constexpr Count kNoLimit = Count{1} << 40;

}  // namespace

// The model's config and the processor's, by paths such as "size.longest_edge".
struct ImageProcessor::Keys {
  const ModelConfig& model;
  PixelLimits given;

  static const json* find(const json* object, std::string_view path) {
    for (const std::string& key : split(path, ".")) {
      if (object == nullptr || !object->is_object() || !object->contains(key)) return nullptr;
      object = &object->at(key);
    }
    // A side may be given twice over.
    if (object->is_array() && !object->empty()) object = &object->front();
    return object->is_null() ? nullptr : object;
  }

  std::optional<Count> whole(const json* object, std::string_view path, Count most) const {
    const json* value = find(object, path);
    if (value == nullptr) return std::nullopt;
    if (value->is_number_integer() && *value >= 1 && *value <= most) return value->get<Count>();
    throw Error("{}: {} is {}, but must be a whole number from 1 to {}. Correct it.",
                printable(model.name), path, printable(value->dump()), with_commas(most));
  }

  std::optional<Count> config(std::string_view path, Count most = kWidestTile) const {
    return whole(model.derived.get(), path, most);
  }
  std::optional<Count> own(std::string_view path, Count most = kWidestTile) const {
    return whole(model.image_processor.get(), path, most);
  }
  bool is_on(std::string_view path, bool fallback) const {
    const json* value = find(model.image_processor.get(), path);
    return value == nullptr ? fallback : *value == true;
  }
  Count tower(std::string_view key, Count most = kWidestPatch) const {
    const std::string path = fmt::format("vision_config.{}", key);
    if (const auto value = config(path, most)) return *value;
    throw Error("{} has no {}, which its images need. Add it.", printable(model.name), path);
  }
  Count side() const { return tower("image_size", kWidestTile); }
};

namespace {

using ImageKeys = ImageProcessor::Keys;

double real(Count count) { return static_cast<double>(count); }
Count floored(double number) { return static_cast<Count>(std::floor(number)); }

// The tokens that a tile of the tower's own size becomes, once the projector has pooled it.
Count tokens_of_tile(const ImageKeys& keys) {
  for (const char* key : {"mm_tokens_per_image", "vision_soft_tokens_per_image", "image_seq_length",
                          "num_query_tokens"}) {
    if (const auto stated = keys.config(key)) return *stated;
  }
  Count side = keys.side() / keys.tower("patch_size");
  for (const char* key : {"scale_factor", "downsample_factor"})
    side /= keys.config(key).value_or(1);
  const json* ratio =
      ImageKeys::find(keys.model.derived.get(), "vision_config.pixel_shuffle_ratio");
  if (ratio != nullptr && ratio->is_number())
    side = floored(real(side) * std::clamp(ratio->get<double>(), 0.0, 1.0));
  return side * side;
}

ProcessedImage in_tiles(const ImageKeys& keys, Count tiles, Count count) {
  const Count side = keys.side();
  return {.size = {side, side},
          .tiles = tiles,
          .tokens = tiles * tokens_of_tile(keys),
          .tensors = {{"pixel_values", {count * tiles, kChannels, side, side}, DType::Float32}}};
}

// smart_resize. `frames` is how many times GLM counts an image's pixels.
ImageSize to_area(ImageSize size, Count unit, Count least, Count most, Count frames) {
  constexpr Count kMostOblong = 200;
  if (std::max(size.height, size.width) > kMostOblong * std::min(size.height, size.width)) {
    throw Error("the image processor refuses {}x{}: a side is over {} times the other.",
                size.height, size.width, kMostOblong);
  }
  const auto sides = [&](const auto& units) {
    return ImageSize{floored(units(real(size.height))) * unit,
                     floored(units(real(size.width))) * unit};
  };
  const ImageSize nearest = sides([&](double side) { return std::nearbyint(side / real(unit)); });
  const double area = real(frames * size.height * size.width);
  if (frames * nearest.height * nearest.width > most) {
    const double by = std::sqrt(area / real(most));
    return sides([&](double side) { return std::max(1.0, side / by / real(unit)); });
  }
  if (frames * nearest.height * nearest.width >= least) return nearest;
  const double by = std::sqrt(real(least) / area);
  return sides([&](double side) { return std::ceil(side * by / real(unit)); });
}

// get_vision_window_index: whole windows, and those that the right and the lower edge cut short.
std::vector<Segments> windows_of(Count rows, Count columns, Count window) {
  std::vector<Segments> windows;
  for (const Segments down : {Segments{rows / window, window}, Segments{1, rows % window}}) {
    for (const Segments across : {Segments{columns / window, window}, {1, columns % window}}) {
      const Segments both = {down.count * across.count, down.length * across.length};
      if (both.count > 0 && both.length > 0) windows.push_back(both);
    }
  }
  return windows;
}

// An image keeps its proportions, and the batch is one row of patches.
ProcessedImage in_patches(const ImageKeys& keys, ImageSize size, Count count, Count least,
                          bool counts_frames) {
  const Count patch = keys.tower("patch_size");
  const Count merge = keys.tower("spatial_merge_size");
  const Count frames = keys.config("vision_config.temporal_patch_size", kWidestPatch).value_or(1);
  const auto limit = [&](std::optional<Count> given, const char* key, const char* edge) {
    return given                     ? given
           : keys.own(key, kNoLimit) ? keys.own(key, kNoLimit)
                                     : keys.own(edge, kNoLimit);
  };
  size = to_area(size, patch * merge,
                 limit(keys.given.least, "min_pixels", "size.shortest_edge").value_or(least),
                 limit(keys.given.most, "max_pixels", "size.longest_edge").value_or(kNoLimit),
                 counts_frames ? frames : 1);
  const Count rows = size.height / patch;
  const Count columns = size.width / patch;
  const Count window = keys.config("vision_config.window_size").value_or(0) / merge / patch * merge;
  return {.size = size,
          .tokens = rows * columns / (merge * merge),
          .patches = rows * columns,
          .windows = window > 0 ? windows_of(rows, columns, window) : std::vector<Segments>{},
          .tensors = {{"pixel_values",
                       {checked_mul(count, rows * columns), kChannels * frames * patch * patch},
                       DType::Float32},
                      {"image_grid_thw", {count, 3}}}};
}

ProcessedImage as_qwen(const ImageKeys& keys, ImageSize size, Count count) {
  return in_patches(keys, size, count, Count{56} * 56, false);
}

ProcessedImage as_glm(const ImageKeys& keys, ImageSize size, Count count) {
  const Count unit = keys.tower("patch_size") * keys.tower("spatial_merge_size");
  const double by = std::max(1.0, real(unit) / real(std::min(size.height, size.width)));
  size = {floored(real(size.height) * by), floored(real(size.width) * by)};
  return in_patches(keys, size, count, Count{112} * 112, true);
}

ProcessedImage as_one_tile(const ImageKeys& keys, ImageSize /*size*/, Count count) {
  if (keys.is_on("do_pan_and_scan", false))
    throw Error("{}: do_pan_and_scan is not modelled. Use `dryfit run`.",
                printable(keys.model.name));
  return in_tiles(keys, 1, count);
}

// get_optimal_tiled_canvas of GOT-OCR2: the grid that is nearest in proportions, and a thumbnail.
// The processors of InternVL and Aya Vision turn it on, whatever the image processor's config says.
ProcessedImage as_got_ocr(const ImageKeys& keys, ImageSize size, Count count) {
  const double ratio = real(size.width) / real(size.height);
  const Count tile = keys.side() * keys.side();
  const Count most = keys.own("max_patches", kMostTiles).value_or(12);
  double nearest = std::numeric_limits<double>::infinity();
  Count best = 1;
  for (Count tiles = keys.own("min_patches", kMostTiles).value_or(1); tiles <= most; ++tiles) {
    for (Count across = 1; across <= tiles; ++across) {
      if (tiles % across != 0) continue;
      const double apart = std::abs(ratio - real(across) / real(tiles / across));
      if (apart < nearest || (apart == nearest && 2 * size.height * size.width > tile * tiles))
        best = tiles;
      nearest = std::min(nearest, apart);
    }
  }
  return in_tiles(keys, best > 1 ? best + 1 : 1, count);
}

// get_best_fit: the smallest grid that needs the least enlarging, or else the least shrinking.
ProcessedImage as_llama4(const ImageKeys& keys, ImageSize size, Count count) {
  const Count side = keys.side();
  const Count most = keys.own("max_patches", kMostTiles).value_or(16);
  const bool largest = keys.is_on("resize_to_max_canvas", false);
  float chosen = 0;
  Count best = 1;
  for (Count tiles = 1; tiles <= most; ++tiles) {
    for (Count down = 1; down <= tiles; ++down) {
      if (tiles % down != 0) continue;
      const auto scale = static_cast<float>(std::min(real(down * side) / real(size.height),
                                                     real(tiles / down * side) / real(size.width)));
      if (chosen < 1 || largest ? scale <= chosen : scale < 1 || scale >= chosen) continue;
      chosen = scale;
      best = tiles;
    }
  }
  ProcessedImage image = in_tiles(keys, best > 1 ? best + 1 : 1, count);
  image.tensors.front().dtype = DType::BFloat16;  // in which rescale_and_normalize works
  return image;
}

// The longer side is resized to the limit, and both are rounded up to whole tiles.
ProcessedImage as_idefics3(const ImageKeys& keys, ImageSize size, Count count) {
  constexpr Count kLongestResized = 4096;
  const Count side = keys.side();
  Count tiles = 1;
  if (keys.is_on("do_image_splitting", true)) {
    const bool is_wide = size.width >= size.height;
    Count longer = std::max(size.height, size.width);
    Count shorter = std::min(size.height, size.width);
    const auto resize = [&](Count to) {
      const double scaled = is_wide ? real(to) / (real(longer) / real(shorter))
                                    : real(to) * (real(shorter) / real(longer));
      longer = to;
      shorter = floored(scaled);
    };
    if (keys.is_on("do_resize", true)) {
      resize(keys.own("size.longest_edge").value_or(4 * side));
      shorter = std::max<Count>(shorter + shorter % 2, 1);
      if (longer > kLongestResized) resize(kLongestResized);
    }
    resize(ceil_div(longer, side) * side);
    tiles = longer / side * ceil_div(std::max<Count>(shorter, 1), side);
    tiles += tiles > 1 ? 1 : 0;
  }
  ProcessedImage made = in_tiles(keys, tiles, count);
  made.tensors = {{"pixel_values", {1, count * tiles, kChannels, side, side}, DType::Float32},
                  {"pixel_attention_mask", {1, count * tiles, side, side}}};
  return made;
}

// Each image is padded to the most tiles, and the text attends to it from one token.
ProcessedImage as_mllama(const ImageKeys& keys, ImageSize /*size*/, Count count) {
  const Count side = keys.side();
  const Count tiles = keys.tower("max_num_tiles", kMostTiles);
  return {.size = {side, side},
          .tiles = tiles,
          .tokens = 1,
          .tensors = {{"pixel_values", {1, count, tiles, kChannels, side, side}, DType::Float32},
                      {"aspect_ratio_ids", {1, count}},
                      {"aspect_ratio_mask", {1, count, tiles}},
                      {"cross_attention_mask", {1, ImageTensor::kLength, count, tiles}}}};
}

// Shrunk to the longest side, and rounded up to whole tokens.
ProcessedImage as_pixtral(const ImageKeys& keys, ImageSize size, Count count) {
  const Count unit =
      keys.tower("patch_size") * keys.config("spatial_merge_size", kWidestPatch).value_or(1);
  const Count longest = keys.own("size.longest_edge").value_or(keys.side());
  const double by = std::max(1.0, real(std::max(size.height, size.width)) / real(longest));
  const auto tokens = [&](Count side) {
    return ceil_div(std::max<Count>(floored(real(side) / by), 1), unit);
  };
  size = {tokens(size.height) * unit, tokens(size.width) * unit};
  return {
      .size = size,
      .tokens = size.height / unit * (size.width / unit),
      .tensors = {{"pixel_values", {count, kChannels, size.height, size.width}, DType::Float32}}};
}

// get_aspect_ratio_preserving_size: scaled to a budget of tokens, and padded up to it.
ProcessedImage as_gemma4(const ImageKeys& keys, ImageSize size, Count count) {
  const Count patch = keys.tower("patch_size");
  const Count pooling = keys.tower("pooling_kernel_size");
  const Count unit = patch * pooling;
  const Count budget = keys.own("max_soft_tokens").value_or(280);
  const double by =
      std::sqrt(real(checked_mul(budget, unit * unit)) / real(size.height * size.width));
  Count rows = floored(by * real(size.height) / real(unit));
  Count columns = floored(by * real(size.width) / real(unit));
  if (rows == 0) columns = std::min(size.width / size.height, budget);
  if (columns == 0) rows = std::min(size.height / size.width, budget);
  rows = std::max<Count>(rows, 1);
  columns = std::max<Count>(columns, 1);
  const Count patches = budget * pooling * pooling;
  return {.size = {rows * unit, columns * unit},
          .tokens = rows * columns,
          .is_padded = rows * columns < budget,
          .tensors = {{"pixel_values", {count, patches, kChannels * patch * patch}, DType::Float32},
                      {"image_position_ids", {count, patches, 2}}}};
}

}  // namespace

struct ImageProcessor::Kind {
  std::string_view names;
  ProcessedImage (*process)(const ImageKeys&, ImageSize, Count);
  bool needs_its_config = true;
  bool limits_area = false;

  static const Kind* named(std::string_view name) {
    static constexpr Kind kKinds[] = {
        {"Qwen2VL", as_qwen, true, true},
        {"Glm4v Glm46V", as_glm, true, true},
        {"CLIP Siglip Llava Gemma3", as_one_tile, false},
        {"GotOcr2", as_got_ocr},
        {"Llama4", as_llama4},
        {"Idefics3 SmolVLM", as_idefics3},
        {"Mllama", as_mllama, false},
        {"Pixtral", as_pixtral},
        {"Gemma4", as_gemma4},
    };
    for (const Kind& kind : kKinds) {
      if (is_among(name, kind.names)) return &kind;
    }
    return nullptr;
  }
};

ImageProcessor::ImageProcessor(std::string_view name, const ModelConfig& model, PixelLimits given)
    : kind_(Kind::named(name)), model_(model), given_(given) {
  if (kind_ == nullptr) throw Error("the image processor {} is not modelled.", printable(name));
}

bool ImageProcessor::is_modelled(std::string_view name) { return Kind::named(name) != nullptr; }
bool ImageProcessor::limits_area() const { return kind_->limits_area; }
bool ImageProcessor::needs_its_config() const { return kind_->needs_its_config; }

ProcessedImage ImageProcessor::operator()(ImageSize size, std::int64_t count) const {
  return kind_->process({model_, given_}, size, count);
}

}  // namespace dryfit
