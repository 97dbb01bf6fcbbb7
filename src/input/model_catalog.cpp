#include "input/model_catalog.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "input/config_json.h"
#include "input/model_hint.h"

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

ModelConfig read_row(const json& row, const std::string& id) {
  ModelConfig model = read_model_config(row.at("config"), id);
  model.origin = "built-in catalog";
  return model;
}

}  // namespace

std::vector<CatalogEntry> catalog_entries() {
  std::vector<CatalogEntry> entries;
  for (const json& row : json::parse(kModelsJson)) {
    CatalogEntry entry{.ids = row.at("ids"),
                       .model_type = row.at("config").at("model_type"),
                       .source = row.at("source")};
    entry.config = read_row(row, entry.ids.front());
    entries.push_back(std::move(entry));
  }
  return entries;
}

std::optional<ModelConfig> find_in_catalog(std::string_view id) {
  const std::string wanted = to_lower(id);
  const std::string quoted = '"' + wanted + '"';
  const std::string text = to_lower(kModelsJson);
  for (auto at = text.find(quoted); at != std::string::npos; at = text.find(quoted, at + 1)) {
    const json row = row_around(at);
    for (const std::string& spelled : row.at("ids").get<std::vector<std::string>>()) {
      if (to_lower(spelled) == wanted) return read_row(row, spelled);
    }
  }
  return std::nullopt;
}

std::optional<std::string> meant_in_catalog(std::string_view id) {
  std::vector<std::string> ids;
  for (const json& row : json::parse(kModelsJson)) {
    ids.insert(ids.end(), row.at("ids").begin(), row.at("ids").end());
  }
  return same_model(id, ids);
}

}  // namespace dryfit
