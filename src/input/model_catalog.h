#pragma once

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

std::vector<CatalogEntry> catalog_entries();

// Ignores the case of `id`.
std::optional<ModelConfig> find_in_catalog(std::string_view id);

// The id in the catalog that `id` is a misspelling of.
std::optional<std::string> meant_in_catalog(std::string_view id);

}  // namespace dryfit
