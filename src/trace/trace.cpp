#include "trace/trace.h"

#include <array>

namespace dryfit {

std::string_view name_of(Category category) {
  static constexpr std::array<std::string_view, kCategoryCount> kNames = {
      "weights",  "gradients", "optimizer state", "activations", "logits",        "autocast copies",
      "KV cache", "inputs",    "temporaries",     "workspaces",  "communication", "unknown"};
  return kNames.at(static_cast<std::size_t>(category));
}

std::string_view name_of(Phase phase) {
  static constexpr std::array<std::string_view, 10> kNames = {
      "loading",    "forward", "loss",        "backward", "optimizer",
      "evaluation", "saving",  "compilation", "resuming", "unknown"};
  return kNames.at(static_cast<std::size_t>(phase));
}

}  // namespace dryfit
