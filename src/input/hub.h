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

// The config.json of the cached `main` revision. The cache is never written.
std::optional<std::filesystem::path> find_cached_config(std::string_view repo_id);

struct HubDownload {
  std::string config;
  std::string failure;  // a clause that says why there is no config; empty if there is one
};

// Throws Error where the model exists or may, and the user has something to do: a gated model,
// a rejected token, a repository with no config.
HubDownload download_config(std::string_view repo_id);

// Another small file of a repository whose config was downloaded. Nothing if it has no such file.
// Throws Error for any other failure.
std::optional<std::string> download_if_there(std::string_view repo_id, std::string_view file);

}  // namespace dryfit
