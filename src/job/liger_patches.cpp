#include "job/liger_patches.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

namespace dryfit {
namespace {

using LigerKernel = LigerPatches::Kernel;

constexpr std::string_view kLigerText =
#include "embedded/liger.json.inc"
    ;

struct LigerRow {
  std::string class_name;
  std::string model_type;
  LigerPatches patches;
};

void leave_stock(const std::string& patch, LigerPatches& patches) {
  // Each does in one kernel what the stock code does in several, and saves no more. The last is a
  // loss inside a model that does not give it the labels.
  constexpr std::array<std::string_view, 5> kNeedLess = {
      "liger_rotary_pos_emb_vision", "liger_llama4_text_rotary_pos_emb",
      "liger_llama4_vision_rotary_pos_emb", "LigerRMSNormForMuseGlimmer", "lce_forward"};
  (std::ranges::count(kNeedLess, patch) > 0 ? patches.bounded : patches.unknown).push_back(patch);
}

LigerPatches read_liger_patches(const nlohmann::json& found) {
  static const std::map<std::string, LigerKernel> kKernels = {
      {"LigerRMSNorm", LigerKernel::RmsNorm},
      {"LigerRMSNorm in place", LigerKernel::RmsNormInPlace},
      {"LigerLayerNorm", LigerKernel::LayerNorm},
      {"LigerSwiGLUMLP", LigerKernel::GatedMlp},
      {"LigerGEGLUMLP", LigerKernel::GeluGatedMlp},
      {"LigerQwen3MoeSwiGLUMLP", LigerKernel::GatedMlp},
      {"LigerFalconH1SwiGLUMLP", LigerKernel::GatedMlp},
      {"LigerPhi3SwiGLUMLP", LigerKernel::FusedGatedMlp},
      {"LigerExperts", LigerKernel::Experts}};
  LigerPatches patches;
  patches.fuses_loss = !found.at("forward").is_null();
  patches.has_unfused_loss = found.at("unfused_loss");
  for (const auto& [stock, value] : found.at("functions").items()) {
    const std::string patch = value;
    if (stock == "apply_rotary_pos_emb" && patch.starts_with("liger_rotary_pos_emb")) {
      patches.rotates = true;
    } else if (patch == "liger_cross_entropy") {
      patches.prefers_unfused_loss = true;
    } else {
      leave_stock(patch, patches);
    }
  }
  for (const auto& [patch, names] : found.at("modules").items()) {
    if (const auto kernel = kKernels.find(patch); kernel != kKernels.end()) {
      for (const std::string name : names) patches.modules.emplace_back(name, kernel->second);
    } else {
      leave_stock(patch, patches);
    }
  }
  return patches;
}

const std::vector<LigerRow>& liger_rows() {
  static const std::vector<LigerRow> kRows = [] {
    const auto document = nlohmann::json::parse(kLigerText);
    std::vector<LigerRow> rows;
    for (const auto& [name, found] : document.at("models").items())
      rows.push_back({name, found.at("model_type"), read_liger_patches(found)});
    return rows;
  }();
  return kRows;
}

bool matches_starred(std::string_view pattern, std::string_view name) {
  for (const char wanted : pattern) {
    const std::size_t length = wanted == '*' ? name.find_first_not_of("0123456789")
                                             : static_cast<std::size_t>(name.starts_with(wanted));
    if (length == 0) return false;
    name.remove_prefix(std::min(length, name.size()));
  }
  return name.empty();
}

bool is_switched_on(LigerKernel kernel, const LigerSwitches& on) {
  switch (kernel) {
    case LigerKernel::RmsNorm:
    case LigerKernel::RmsNormInPlace:
      return on.rms_norm;
    case LigerKernel::LayerNorm:
      return on.layer_norm;
    case LigerKernel::GeluGatedMlp:
      return on.geglu;
    default:
      return on.swiglu;
  }
}

}  // namespace

std::optional<LigerKernel> LigerPatches::kernel_for(std::string_view module,
                                                    const LigerSwitches& on) const {
  for (const auto& [pattern, kernel] : modules) {
    if (is_switched_on(kernel, on) && matches_starred(pattern, module)) return kernel;
  }
  return std::nullopt;
}

// Liger goes by the type in the config of the class that was loaded, which may be the text model.
const LigerPatches* liger_patches(const ModelConfig& model) {
  if (model.from_remote_code) return nullptr;
  const ModelClass* loaded = class_for(model, Task::CausalLm);
  const bool named = loaded != nullptr && !loaded->name.empty();
  for (const LigerRow& row : liger_rows()) {
    if (named ? row.class_name == loaded->name : row.model_type == model.model_type)
      return &row.patches;
  }
  return nullptr;
}

Diagnostics liger_diagnostics(const ModelConfig& model) {
  const LigerPatches* patches = liger_patches(model);
  if (patches == nullptr) {
    return {
        failure(Code::NoLigerKernels,
                fmt::format("Liger has no kernels for {}, so --use_liger_kernel changes nothing.",
                            model.model_type))};
  }
  Diagnostics found;
  if (!patches->bounded.empty()) {
    found.push_back(note(Code::UpperBound,
                         fmt::format("Liger's {} is not modelled. The stock code, which needs "
                                     "more, is counted.",
                                     fmt::join(patches->bounded, " and "))));
  }
  if (!patches->unknown.empty()) {
    found.push_back(unsure(Code::StandIn, "use_liger_kernel",
                           fmt::format("Liger's {} is not modelled. The stock code is counted.",
                                       fmt::join(patches->unknown, " and "))));
  }
  return found;
}

}  // namespace dryfit
