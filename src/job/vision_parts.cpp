#include "job/vision_parts.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

// Qwen's projector is inside its tower.
constexpr std::string_view kProjectorNames =
    "multi_modal_projector merger connector embed_vision embed_audio projector aligner "
    "vision_projection";
constexpr std::string_view kTowerNames =
    "vision_tower visual vision_model vision_encoder image_tower audio_tower audio_model";

}  // namespace

bool is_in_frozen_part(const Job& job, std::string_view name) {
  const auto [tower, projector, language] = job.frozen;
  if (!tower && !projector && !language) return false;
  const std::vector<std::string> path = split(name, ".");
  const auto is_under = [&](std::string_view names) {
    return std::ranges::any_of(path,
                               [&](const std::string& step) { return is_among(step, names); });
  };
  return is_under(kProjectorNames) ? projector : is_under(kTowerNames) ? tower : language;
}

}  // namespace dryfit
