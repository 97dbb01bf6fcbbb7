#include "trace/trace.h"

#include <fmt/ranges.h>

#include <array>

#include "core/text.h"

namespace dryfit {

std::string_view name_of(Category category) {
  static constexpr std::array<std::string_view, kCategoryCount> kNames = {
      "weights",         "gradients",       "optimizer state", "activations",  "logits",
      "autocast copies", "KV cache",        "inputs",          "temporaries",  "workspaces",
      "communication",   "reference model", "teacher model",   "reward model", "vLLM",
      "unknown"};
  return kNames.at(static_cast<std::size_t>(category));
}

std::string_view name_of(Phase phase) {
  static constexpr std::array<std::string_view, kPhaseCount> kNames = {
      "loading",   "generation", "scoring", "forward",     "loss",     "backward",
      "optimizer", "evaluation", "saving",  "compilation", "resuming", "unknown"};
  return kNames.at(static_cast<std::size_t>(phase));
}

std::vector<TensorId> alive_at(const Trace& trace, std::size_t event) {
  std::vector<char> live(trace.tensors.size());
  for (std::size_t i = 0; i <= event && i < trace.events.size(); ++i) {
    const Event& happened = trace.events[i];
    if (happened.kind != Event::Kind::EmptyCache) {
      live[happened.tensor] = static_cast<char>(happened.kind == Event::Kind::Alloc);
    }
  }
  std::vector<TensorId> ids;
  for (TensorId id = 0; id < live.size(); ++id) {
    if (live[id] != 0) ids.push_back(id);
  }
  return ids;
}

std::string family_of_module(std::string_view name) {
  std::vector<std::string> parts = split(name, ".");
  std::erase_if(parts, [](const std::string& part) {
    return part == "model" || part == "module" || part == "base_model" || part == "base_layer" ||
           part.ends_with("_wrapped_module");
  });
  for (std::string& part : parts) {
    if (parts.size() > 1 && parse_integer(part)) part.assign(1, '*');
  }
  return parts.empty() ? "(no module)" : fmt::format("{}", fmt::join(parts, "."));
}

}  // namespace dryfit
