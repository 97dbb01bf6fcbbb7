#include "job/known_misses.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace dryfit {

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
