#include "input/model_source.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "input/config_json.h"
#include "input/hub.h"
#include "input/hub_address.h"
#include "input/model_catalog.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

ModelConfig from(std::string_view origin, const std::string& name, ModelConfig model) {
  model.name = name;
  model.origin = origin;
  return model;
}

ModelConfig read_config_file(const fs::path& path) {
  const std::optional<std::string> text = read_start(path, kLargestJson);
  if (!text) {
    throw Error("cannot read {}: {}. Check the path and its permissions.", printable(path.string()),
                std::strerror(errno));
  }
  return parse_model_config(*text, path);
}

fs::path config_in(const fs::path& folder) {
  // An adapter's config is refused by the reader, with the name of its base model.
  for (const char* file : {"config.json", "adapter_config.json"}) {
    std::error_code ignored;
    if (fs::exists(fs::symlink_status(folder / file, ignored))) return folder / file;
  }
  throw Error("the folder {} has no config.json. Give the folder that holds one, or a Hub id.",
              printable(folder.string()));
}

bool looks_like_path(std::string_view name) {
  return name.starts_with('/') || name.starts_with('.') || name.starts_with('~') ||
         name.ends_with(".json");
}

ModelConfig load_by_id(const std::string& id) {
  if (const auto cached = is_repo_id(id) ? find_cached_config(id) : std::nullopt) {
    return from("Hub cache", id, read_config_file(*cached));
  }
  if (std::optional<ModelConfig> listed = find_in_catalog(id)) return std::move(*listed);
  const HubDownload download = download_config(id);
  if (download.failure.empty()) return from("Hub", id, parse_model_config(download.config, id));
  const std::optional<std::string> meant = meant_in_catalog(id);
  throw Error(
      "model '{}' is not a file or folder, is not in the Hub cache or the built-in catalog, and "
      "{}. {} Check the name, or give the model's config.json.",
      printable(id), download.failure,
      meant ? fmt::format("Did you mean '{}'?", *meant) : "`dryfit models` lists those built in.");
}

}  // namespace

ModelConfig load_model(const std::string& name) {
  if (trim(name).empty()) {
    throw Error("the model's name is empty. Give a Hub id, a folder or a config.json.");
  }
  if (name.starts_with('{')) return from("flag", "the model", parse_model_config(name, "--model"));
  std::error_code ignored;
  const fs::file_status status = fs::status(name, ignored);
  if (fs::is_directory(status)) return from("folder", name, read_config_file(config_in(name)));
  if (fs::exists(status)) return from("file", name, read_config_file(name));
  if (const auto id = repo_id_in_address(trim(name), hub_endpoint())) return load_by_id(*id);
  if (looks_like_path(name)) return from("file", name, read_config_file(name));
  return load_by_id(std::string(trim(name)));
}

}  // namespace dryfit
