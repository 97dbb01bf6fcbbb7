#include "input/model_source.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "input/hub.h"
#include "input/hub_address.h"
#include "input/model_catalog.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

using nlohmann::json;

// A config, and where it was found.
struct FoundConfig {
  json config;
  std::string name;   // for reports
  std::string place;  // for messages
  std::string origin;
  fs::path folder;  // where it is a file
  std::string note;
  std::optional<HubPlace> downloaded;
};

json read_json_file(const fs::path& path) {
  const std::optional<std::string> text = read_start(path, kLargestJson);
  if (!text) {
    throw Error("cannot read {}: {}. Check the path and its permissions.", printable(path.string()),
                std::strerror(errno));
  }
  return parse_python_json(*text, path.string());
}

FoundConfig in_file(const fs::path& path, const std::string& name, const char* origin) {
  return {read_json_file(path), name, path, origin, fs::absolute(path).parent_path()};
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

// With `is_doubted`, the catalog may stand in for a revision that is out of reach.
FoundConfig find_by_id(const HubPlace& place, bool is_doubted) {
  const std::string& id = place.repo_id;
  check_hub_path(place.revision, "revision");
  check_hub_path(place.subfolder, "subfolder");
  if (const auto cached = is_repo_id(id) ? find_cached_config(place) : std::nullopt)
    return in_file(*cached, id, "Hub cache");
  const std::optional<CatalogRow> row = find_catalog_row(id);
  const auto listed = [&] {
    return FoundConfig{row->config, row->id, row->id, "built-in catalog", {}, row->note};
  };
  if (row && place.is_usual()) return listed();
  const HubDownload download = download_config(place);
  if (download.failure.empty())
    return {parse_python_json(download.config, id), id, id, "Hub", {}, {}, place};
  if (row && is_doubted && place.subfolder.empty()) return listed();
  if (!place.is_usual()) {
    throw Error(
        "{}'s config in '{}' is not in the Hub cache, and {}. Give that config.json, or give "
        "--model {} for the one at the top of 'main'.",
        printable(id), place.revision + (place.subfolder.empty() ? "" : "/") + place.subfolder,
        download.failure, printable(id));
  }
  const std::optional<std::string> meant = meant_in_catalog(id);
  throw Error(
      "model '{}' is not a file or folder, is not in the Hub cache or the built-in catalog, and "
      "{}. {} Check the name, or give the model's config.json.",
      printable(id), download.failure,
      meant ? fmt::format("Did you mean '{}'?", *meant) : "`dryfit models` lists those built in.");
}

// `within` has the revision and the subfolder.
FoundConfig find_config(const std::string& name, HubPlace within) {
  if (trim(name).empty()) {
    throw Error("the model's name is empty. Give a Hub id, a folder or a config.json.");
  }
  if (name.starts_with('{'))
    return {parse_python_json(name, "--model"), "the model", "--model", "flag"};
  std::error_code ignored;
  const fs::file_status status = fs::status(name, ignored);
  if (fs::is_directory(status))
    return in_file(config_in(fs::path(name) / within.subfolder), name, "folder");
  if (fs::exists(status)) return in_file(name, name, "file");
  const std::optional<HubPlace> address = place_in_address(trim(name), hub_endpoint());
  within.repo_id = address ? address->repo_id : trim(name);
  if (address || !looks_like_path(name))
    return find_by_id(address && within.is_usual() ? *address : within, !within.is_usual());
  if (const std::optional<std::string> namesake = namesake_in_catalog(name)) {
    throw Error("there is no {} here. If it is a copy of '{}', which is built in, give --model {}.",
                printable(name), *namesake, *namesake);
  }
  return in_file(name, name, "file");
}

// Null where there is no such file.
json file_beside(const FoundConfig& found, const char* file) {
  if (std::error_code ignored; !found.folder.empty())
    return fs::is_regular_file(found.folder / file, ignored) ? read_json_file(found.folder / file)
                                                             : json();
  const auto text = found.downloaded ? download_if_there(*found.downloaded, file) : std::nullopt;
  return text ? parse_python_json(*text, fmt::format("{}/{}", found.name, file)) : json();
}

// In the order of ImageProcessingMixin.get_image_processor_dict.
std::shared_ptr<const json> image_processor_of(const FoundConfig& found) {
  json settings = file_beside(found, "processor_config.json");
  settings = settings.contains("image_processor") ? json(settings.at("image_processor"))
                                                  : file_beside(found, "preprocessor_config.json");
  if (settings.is_object()) return std::make_shared<const json>(std::move(settings));
  // The Hub's cache may hold the config alone.
  const bool is_id = found.origin == "Hub cache" || found.origin == "built-in catalog";
  const std::optional<CatalogRow> row = is_id ? find_catalog_row(found.name) : std::nullopt;
  return row ? row->image_processor : nullptr;
}

std::string model_named_in(const Settings& settings) {
  if (const auto model = settings.get<std::string>("model")) return *model;
  throw Error(
      "--model is missing. Give a Hub id, a folder or a config.json; `dryfit models` lists those "
      "built in.");
}

// Those of a file are for the file's own model, and not for one that --model puts in its place.
FoundConfig find_config_of(const Settings& settings) {
  const auto part = [&](TypedKey<std::string> key, const char* usual) {
    const bool applies = settings.is_flag(key) || !settings.is_flag("model");
    return applies ? settings.get(key).value_or(usual) : usual;
  };
  return find_config(model_named_in(settings),
                     {{}, part("model_revision", "main"), part("model_subfolder", "")});
}

ModelConfig read_found(const FoundConfig& found, ConfigOptions options) {
  options.folder = found.folder;
  ModelConfig model = read_model_config(found.config, found.place, options);
  model.name = found.name;
  model.origin = found.origin;
  if (!found.note.empty()) model.notes.push_back(found.note);
  if (model.has_vision_tower && options.has_images)
    model.image_processor = image_processor_of(found);
  return model;
}

}  // namespace

ModelConfig load_model(const std::string& name, const ConfigOptions& options) {
  return read_found(find_config(name, {}), options);
}

ModelConfig load_model_of(const Settings& settings) {
  const ConfigOptions options = config_options(settings);
  ModelConfig model = read_found(find_config_of(settings), options);
  static constexpr TypedKey<std::string> kCompanions[] = {"ref_model", "teacher_model",
                                                          "reward_model"};
  for (const TypedKey<std::string> key : kCompanions) {
    if (const auto name = settings.get<std::string>(key))
      model.companions[key.name()] =
          std::make_shared<const ModelConfig>(load_model(*name, options));
  }
  return model;
}

RecordedType record_model(const Settings& settings) {
  const FoundConfig found = find_config_of(settings);
  ConfigOptions options = config_options(settings);
  options.folder = found.folder;
  return record_model_config(found.config, found.place, options);
}

ConfigOptions config_options(const Settings& settings) {
  const bool trusts = settings.get<bool>("trust_remote_code") == true;
  std::optional<Version> transformers = settings.get<Version>("transformers_version");
  if (transformers && transformers->minor < 0) transformers.reset();  // any of a major release
  return {.records = true,
          .job_trusts_code = trusts,
          // A file that dryfit was asked to read cannot consent for the user.
          .user_trusts_code = trusts && settings.is_flag("trust_remote_code"),
          .has_images =
              settings.get<std::int64_t>("images").value_or(settings.has("image_size") ? 1 : 0) > 0,
          .transformers = transformers};
}

}  // namespace dryfit
