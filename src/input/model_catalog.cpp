#include "input/model_catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "input/config_json.h"
#include "input/model_hint.h"
#include "job/unsloth_checkpoints.h"

namespace dryfit {
namespace {

using nlohmann::json;

// One row a line, so that a look-up parses a line and not the file.
constexpr std::string_view kModelsJson =
#include "embedded/models.json.inc"
    ;

json row_around(std::size_t offset) {
  const std::size_t start = kModelsJson.rfind('\n', offset) + 1;
  const std::size_t end = kModelsJson.rfind('}', kModelsJson.find('\n', offset)) + 1;
  return json::parse(kModelsJson.substr(start, end - start));
}

CatalogRow row_for(const json& row, std::string id) {
  CatalogRow found = {std::move(id), row.at("config")};
  if (row.contains("image_processor"))
    found.image_processor = std::make_shared<const json>(row.at("image_processor"));
  return found;
}

ModelConfig read_row(const CatalogRow& row) {
  ModelConfig model = read_model_config(row.config, row.id);
  model.origin = "built-in catalog";
  model.image_processor = row.image_processor;
  if (!row.note.empty()) model.notes.push_back(row.note);
  return model;
}

// Without the publisher, and without what copies add to Llama's names or drop from them.
std::string bare_model_name(std::string_view id) {
  std::string name = to_lower(id.substr(id.rfind('/') + 1));
  if (name.starts_with("meta-")) name.erase(0, name.find('-') + 1);
  if (name.starts_with("nvidia-")) name.erase(0, name.find('-') + 1);
  if (name.ends_with("-hf") || name.ends_with("-bf16")) name.erase(name.rfind('-'));
  return name;
}

struct Listed {
  json row;
  std::string id;
};

// The first id that holds `part`, in lower case, and is accepted.
template <typename Accepts>
std::optional<Listed> find_listed(std::string_view part, const Accepts& accepts) {
  static const std::string kLower = to_lower(kModelsJson);
  if (part.empty()) return std::nullopt;
  for (auto at = kLower.find(part); at != std::string::npos; at = kLower.find(part, at + 1)) {
    const std::size_t line = kLower.rfind('\n', at);
    const bool is_in_ids =
        line != std::string::npos && at < kLower.find(']', line) && kLower[line + 1] == '{';
    if (!is_in_ids) continue;
    json row = row_around(at);
    for (const std::string& id : row.at("ids").get<std::vector<std::string>>()) {
      if (accepts(id)) return Listed{std::move(row), id};
    }
  }
  return std::nullopt;
}

std::optional<Listed> find_by_name(std::string_view id) {
  const std::string name = bare_model_name(id);
  return find_listed(name, [&](const std::string& one) { return bare_model_name(one) == name; });
}

// A publisher of copies keeps a model's name, and adds to it how the weights are stored.
std::optional<CatalogRow> find_mirrored(std::string_view id) {
  constexpr std::string_view kMirrors =
      "unsloth nousresearch llm-research ai-modelscope modelscope mistral-community";
  constexpr std::string_view kFourBit = "-bnb-4bit";
  std::string name = to_lower(id);
  const std::string publisher = name.substr(0, name.find('/'));
  if (!is_among(publisher, kMirrors) || std::ranges::count(name, '/') != 1) return std::nullopt;
  const bool is_four_bit = name.ends_with(kFourBit);
  if (is_four_bit) name.resize(name.size() - kFourBit.size());
  // Which layers a dynamic checkpoint leaves in 16 bits is settled in job/unsloth_checkpoints.cpp.
  if (is_four_bit && name.ends_with("-unsloth")) name.erase(name.rfind('-'));
  std::optional<Listed> original = find_by_name(name);
  if (!original && publisher == "unsloth")
    original = find_by_name(name_of_twin(bare_model_name(name)));
  if (!original) return std::nullopt;
  json& config = original->row.at("config");
  if (publisher == "unsloth" && config.at("model_type") == "phi3") {
    if (!is_rewritten_as_llama(bare_model_name(name))) return std::nullopt;
    config["model_type"] = "llama";
  }
  if (name.ends_with("-bf16")) config.erase("quantization_config");
  if (is_four_bit) {
    if (config.contains("quantization_config")) return std::nullopt;
    config["quantization_config"] = {{"quant_method", "bitsandbytes"},
                                     {"load_in_4bit", true},
                                     {"bnb_4bit_quant_type", "nf4"},
                                     {"bnb_4bit_use_double_quant", true},
                                     {"bnb_4bit_compute_dtype", "bfloat16"}};
    if (config.contains("vision_config")) {
      config["quantization_config"]["llm_int8_skip_modules"] = {"lm_head", "merger",
                                                                "multi_modal_projector"};
    }
  }
  CatalogRow copy = row_for(original->row, std::string(id));
  copy.note =
      fmt::format("{} is read as a copy of {}{}. Give its config.json if it differs.",
                  printable(id), original->id, is_four_bit ? " in 4 bits, with nested scales" : "");
  return copy;
}

}  // namespace

std::vector<CatalogEntry> catalog_entries() {
  std::vector<CatalogEntry> entries;
  for (const json& row : json::parse(kModelsJson)) {
    CatalogEntry entry{.ids = row.at("ids"),
                       .model_type = row.at("config").at("model_type"),
                       .source = row.at("source")};
    try {
      entry.config = read_row(row_for(row, entry.ids.front()));
    } catch (const Error&) {
      continue;  // its type has no program here, and is recorded when a job asks for it
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

std::vector<std::string> catalog_ids() {
  std::vector<std::string> ids;
  for (const json& row : json::parse(kModelsJson))
    ids.insert(ids.end(), row.at("ids").begin(), row.at("ids").end());
  return ids;
}

std::optional<CatalogRow> find_catalog_row(std::string_view id) {
  const std::string wanted = to_lower(id);
  const auto listed =
      find_listed(wanted, [&](const std::string& one) { return to_lower(one) == wanted; });
  return listed ? row_for(listed->row, listed->id) : find_mirrored(id);
}

std::optional<ModelConfig> find_in_catalog(std::string_view id) {
  const std::optional<CatalogRow> row = find_catalog_row(id);
  return row ? std::optional(read_row(*row)) : std::nullopt;
}

std::optional<std::string> namesake_in_catalog(std::string_view path) {
  constexpr std::size_t kLastSteps = 4;  // the Hub cache has NAME/snapshots/HASH/config.json
  const std::vector<std::string> steps = split(path, "/\\\"'{}");
  for (std::size_t back = 1; back <= std::min(steps.size(), kLastSteps); ++back) {
    std::string_view step = steps[steps.size() - back];
    if (const auto dashes = step.rfind("--"); dashes != std::string::npos)
      step.remove_prefix(dashes + 2);
    if (const auto listed = find_by_name(step)) return listed->id;
  }
  return std::nullopt;
}

std::optional<std::string> meant_in_catalog(std::string_view id) {
  if (auto namesake = namesake_in_catalog(id)) return namesake;
  return same_model(id, catalog_ids());
}

}  // namespace dryfit
