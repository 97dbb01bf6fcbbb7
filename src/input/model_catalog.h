#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/model_config.h"

namespace dryfit {

// One row of data/models.json.
struct CatalogEntry {
  std::vector<std::string> ids;  // Hub ids whose configs agree; the first is the row's name
  std::string model_type;
  std::string source;  // where the dimensions were read
  ModelConfig config;
};

// Those that plan with no recording. It reads every one, and so every program that they need.
std::vector<CatalogEntry> catalog_entries();
// Of all rows.
std::vector<std::string> catalog_ids();

// A row before it is read.
struct CatalogRow {
  std::string id;
  nlohmann::json config;
  std::shared_ptr<const nlohmann::json> image_processor;  // or null
  std::string note;                                       // for the user, where `id` is a mirror's
};

// Ignores the case of `id`, which may be that of a well-known mirror's copy.
std::optional<CatalogRow> find_catalog_row(std::string_view id);
std::optional<ModelConfig> find_in_catalog(std::string_view id);

// The id in the catalog of the model that a path such as /models/Qwen3-32B is named after.
std::optional<std::string> namesake_in_catalog(std::string_view path);

// The id in the catalog that `id` is a misspelling of.
std::optional<std::string> meant_in_catalog(std::string_view id);

}  // namespace dryfit
