#include "job/known_misses.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "job/releases.h"

namespace dryfit {

namespace {

// Whether the shipped program conformed under the job's release too.
bool is_checked_with_release(const Job& job) {
  static const nlohmann::json kChecked = nlohmann::json::parse(
#include "embedded/other_releases.json.inc"
  );
  const ModelConfig& model = job.model;
  const auto release = kChecked.find(job.transformers.text());
  return release != kChecked.end() && !model.from_remote_code &&
         model.recorded_with == kPinnedTransformers &&
         is_among(job.images.count > 0 ? "images" : "text", release->value(model.model_type, ""));
}

}  // namespace

Diagnostics doubt_of_release(const Job& job) {
  const ModelConfig& model = job.model;
  // A newer release is planned as the pinned one, and has its own doubt.
  if (!model.program || job.transformers == std::min(model.recorded_with, kPinnedTransformers) ||
      is_checked_with_release(job))
    return {};
  return {unsure(
      Code::OtherRelease, "transformers_version",
      fmt::format(
          "'{}' was recorded from Transformers {}, and its forward pass may differ in {}. {}",
          model.model_type, model.recorded_with.text(), job.transformers.text(),
          job.transformers < transformers_since::kVersion5
              ? "`dryfit run` sees the one that you have."
              : "Run `dryfit record` on it where that release is installed."))};
}

Diagnostics known_misses(const Job& job) {
  const ModelConfig& model = job.model;
  if (model.program == nullptr || model.from_remote_code) return {};
  static const nlohmann::json kMisses = nlohmann::json::parse(
#include "embedded/known_misses.json.inc"
  );
  const auto found = kMisses.find(model.model_type);
  if (found == kMisses.end()) return {};
  const char* kind = found->contains("text") || job.images.count == 0 ? "text" : "images";
  if (!found->contains(kind)) return {};
  return {unsure(Code::ModelConfig, "model_type",
                 fmt::format("A recording of '{}' did not match the real libraries on a job with "
                             "{}: {}. `dryfit run` does not need one.",
                             model.model_type, kind, found->at(kind).get<std::string>()))};
}

}  // namespace dryfit
