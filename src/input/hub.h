#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The Hugging Face Hub and its local cache, under the environment variables of huggingface_hub.
namespace dryfit {

// "name" or "owner/name" by the Hub's rules, which make it safe in a URL and in a path.
bool is_repo_id(std::string_view text);

// Without a final slash.
std::string hub_endpoint();

// Where on the Hub a model's config is.
struct HubPlace {
  std::string repo_id;
  std::string revision = "main";
  std::string subfolder;

  bool is_usual() const { return revision == "main" && subfolder.empty(); }
};

// Throws Error unless `text` is a relative path that is safe in a URL and on disk.
void check_hub_path(std::string_view text, std::string_view what);

// The cache is never written.
std::optional<std::filesystem::path> find_cached_config(const HubPlace& place);

struct HubDownload {
  std::string config;
  std::string failure;  // a clause that says why there is no config; empty if there is one
};

// Throws Error where the model exists or may, and the user has something to do: a gated model,
// a rejected token, a repository with no config.
HubDownload download_config(const HubPlace& place);

// Another small file of a repository whose config was downloaded. Nothing if it has no such file.
// Throws Error for any other failure.
std::optional<std::string> download_if_there(const HubPlace& place, std::string_view file);

}  // namespace dryfit
