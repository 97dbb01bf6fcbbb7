#include "memory/breakdown.h"

#include <algorithm>
#include <cctype>

namespace dryfit {
namespace {

// The last of these that a module's name contains names its kind.
std::string_view kind_of_module(std::string_view name) {
  static constexpr std::pair<std::string_view, std::string_view> kKinds[] = {
      {"output.dense", "MLP"},
      {"attn", "attention"},
      {"ttention", "attention"},
      {"mlp", "MLP"},
      {"moe", "MLP"},
      {".fc", "MLP"},
      {"intermediate", "MLP"},
      {"DenseReluDense", "MLP"},
      {"norm", "norms"},
      {"Norm", "norms"},
      {".ln_", "norms"},
      {"lora", "LoRA"}};
  // What a block makes itself is its residual stream, which is all that a checkpoint keeps.
  const bool is_block = !name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) != 0;
  std::string_view kind = is_block ? "residuals" : "other";
  for (const auto& [word, label] : kKinds) {
    if (name.find(word) != std::string_view::npos) kind = label;
  }
  return kind;
}

void add(std::vector<Share>& shares, std::string_view name, Bytes bytes) {
  if (bytes == 0) return;
  const auto found = std::ranges::find(shares, name, &Share::name);
  (found == shares.end() ? shares.emplace_back(Share{std::string(name)}) : *found).bytes += bytes;
}

void sort(std::vector<Share>& shares) {
  std::ranges::stable_sort(shares, std::greater(), &Share::bytes);
}

// Activations are told apart by the kind of module that made them, vLLM's and buffers between ranks
// by their names, and the rest by dtype.
std::array<std::vector<Share>, kCategoryCount> parts_at(const Trace& trace, std::size_t event) {
  std::array<std::vector<Share>, kCategoryCount> parts;
  for (const TensorId id : alive_at(trace, event)) {
    const TensorLabel& tensor = trace.tensors[id];
    const bool is_named = tensor.category == Category::Vllm ||
                          (tensor.category == Category::Communication && trace.lines.empty());
    const std::string_view name = tensor.category == Category::Activations
                                      ? kind_of_module(trace.modules[tensor.module])
                                  : is_named                ? tensor.op
                                  : tensor.shape.rank() > 0 ? name_of(tensor.dtype)
                                                            : "other";
    add(parts.at(static_cast<std::size_t>(tensor.category)), name, tensor.bytes);
  }
  return parts;
}

}  // namespace

std::vector<Share> break_down(const Trace& trace, const Replay& replay, const Share& outside) {
  auto parts = parts_at(trace, replay.peak_event);
  std::vector<Share> shares;
  for (std::size_t i = 0; i < kCategoryCount; ++i) {
    if (replay.allocated_at_peak.at(i) == 0) continue;
    sort(parts.at(i));
    shares.push_back({std::string(name_of(static_cast<Category>(i))),
                      replay.allocated_at_peak.at(i), std::move(parts.at(i))});
  }
  add(shares, "fragmentation", replay.peak_reserved - replay.peak_allocated);
  add(shares, outside.name, outside.bytes);
  sort(shares);
  return shares;
}

std::vector<Share> shares_by(const Trace& trace, std::size_t event,
                             const std::function<std::string(TensorId)>& name) {
  std::vector<Share> shares;
  for (const TensorId id : alive_at(trace, event)) add(shares, name(id), trace.tensors[id].bytes);
  sort(shares);
  return shares;
}

}  // namespace dryfit
