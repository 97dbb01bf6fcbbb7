#include "job/unsloth_checkpoints.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::string_view kDynamicEnding = "-unsloth-bnb-4bit";
constexpr std::string_view kFourBitEnding = "-bnb-4bit";

const nlohmann::json& unsloth_copies() {
  static const nlohmann::json kCopies = nlohmann::json::parse(
#include "embedded/unsloth_copies.json.inc"
  );
  return kCopies;
}

// Without the publisher, and without what says how it is stored.
std::string name_of_original(std::string_view id) {
  std::string_view name = id.substr(id.rfind('/') + 1);
  for (const std::string_view ending : {kDynamicEnding, kFourBitEnding}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  if (name.starts_with("meta-")) name.remove_prefix(name.find('-') + 1);
  return std::string(name);
}

bool is_listed_in(const char* list, const std::string& name) {
  const nlohmann::json& names = unsloth_copies().at(list);
  return std::find(names.begin(), names.end(), name) != names.end();
}

// What the blocks' matrices take more in 16 bits than in 4.
Bytes saved_by_quantising(const ModelConfig& model) {
  const std::int64_t attention = 2 * (model.heads + model.kv_heads) * model.head_dim;
  return checked_mul(model.layers * model.hidden, attention + 3 * model.intermediate) * 3 / 2;
}

// A dynamic checkpoint leaves the layers that suffer most in 16 bits. The lists that are known
// have from 3% to 15% of the weights.
void allow_for_skipped_layers(Defaults& defaults, const std::string& name) {
  Job& job = defaults.job;
  const Bytes all = saved_by_quantising(job.model);
  job.kernels.unsloth->unknown_weights = {0, all / 10, all / 4};
  job.assumptions.push_back(
      {"layers in 16 bits", format_bytes(all / 10),
       fmt::format("Unsloth loads {}{}, whose list is not known here: up to {}, counted as memory "
                   "outside PyTorch. Give its config.json",
                   printable(name), kDynamicEnding, format_bytes(all / 4))});
}

}  // namespace

bool is_rewritten_as_llama(const std::string& name) { return is_listed_in("as_llama", name); }

std::string name_of_twin(const std::string& name) {
  return unsloth_copies().at("twins").value(name, name);
}

void load_unsloth_copy(Defaults& defaults) {
  ModelConfig& model = defaults.job.model;
  const Settings& settings = defaults.settings;
  if (is_among(model.origin, "folder file flag")) return;
  const std::string id = to_lower(model.name);
  const std::string name = name_of_original(id);
  const bool is_unlisted = id.ends_with(kDynamicEnding) && model.origin == "built-in catalog";
  if (!defaults.job.kernels.unsloth) {
    if (!is_unlisted) return;
    return defaults.settings.doubt(
        "quantization_config",
        fmt::format(
            "{} leaves some layers in 16 bits, which are not counted. Give its config.json.",
            printable(model.name)),
        Code::StoredQuantisation);
  }
  const bool maps = !defaults.value<bool>("use_exact_model_name");
  const bool four_bit = settings.get<bool>("load_in_4bit") == true;
  const bool is_stored = id.starts_with("unsloth/") && id.ends_with(kFourBitEnding);
  if (maps && is_stored && !four_bit) model.quantised.reset();
  if (maps && model.family == Family::Phi3 && is_rewritten_as_llama(name)) {
    model.family = Family::Llama;
    model.model_type = "llama";
  }
  const bool is_dynamic = is_stored ? is_unlisted && model.quantised
                                    : maps && four_bit && is_listed_in("dynamic", name);
  if (!is_dynamic) return;
  const nlohmann::json& known = unsloth_copies().at("skipped");
  if (!known.contains(name)) allow_for_skipped_layers(defaults, name);
  Names skipped = known.value(name, Names{});
  const Names& usual = defaults.job.kernels.unsloth->unquantised;
  skipped.insert(skipped.end(), usual.begin(), usual.end());
  model.quantised = StoredQuantisation{.skipped = std::move(skipped), .nested = true};
}

}  // namespace dryfit
