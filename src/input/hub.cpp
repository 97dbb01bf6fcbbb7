#include "input/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "input/http.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestName = 96;
constexpr Bytes kLongestLine = 16 * kKiB;  // of a token or a revision
constexpr std::int64_t kUsualSeconds = 10;
constexpr std::int64_t kMostSeconds = 30;

// The first of the variables that is set and not empty.
std::string environment(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    if (std::string value = environment_variable(name); !value.empty()) return value;
  }
  return fallback;
}

bool is_on(std::initializer_list<const char*> names) {
  return parse_boolean(environment(names)).value_or(false);
}

// Settings from a .env file or a container arrive with "~" and "$HOME" unexpanded.
fs::path path_setting(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string path = environment(names, fallback);
  for (const std::string_view home : {"~/", "$HOME/", "${HOME}/"}) {
    if (path.starts_with(home)) return environment({"HOME"}) + path.substr(home.size() - 1);
  }
  return path;
}

fs::path hub_home() {
  return path_setting({"HF_HOME"}, path_setting({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
}

std::string read_token() {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (trim(token).empty()) {
    token = read_start(path_setting({"HF_TOKEN_PATH"}, hub_home() / "token"), kLongestLine)
                .value_or("");
  }
  std::erase_if(token, [](unsigned char c) { return std::isgraph(c) == 0; });
  return token;
}

std::chrono::seconds time_limit() {
  const std::int64_t asked = parse_integer(environment({"HF_HUB_DOWNLOAD_TIMEOUT"})).value_or(0);
  return std::chrono::seconds(asked > 0 ? std::min(asked, kMostSeconds) : kUsualSeconds);
}

bool is_repo_name(std::string_view name) {
  return !name.empty() && name.size() <= kLongestName && is_name_character(name.front()) &&
         is_name_character(name.back()) && std::ranges::all_of(name, [&](char c) {
           return is_name_character(c) || c == '-' || c == '.';
         });
}

// Without "user:password@", which a mirror's address may hold.
std::string host_of(std::string_view endpoint) {
  const std::size_t at = endpoint.rfind('@');
  return printable(at == std::string_view::npos ? endpoint : endpoint.substr(at + 1));
}

std::string explain_refusal(const HttpResponse& response, std::string_view repo_id,
                            const std::string& host, bool has_token) {
  const std::string headers = to_lower(response.headers);
  const auto says = [&](std::string_view text) { return headers.find(text) != std::string::npos; };
  if (says("x-error-code: gatedrepo")) {
    throw Error("{0} is gated. Accept its terms at {1}/{0}, then {2}, or give its config.json.",
                repo_id, host,
                has_token ? "check that your token may read gated models"
                          : "set HF_TOKEN or run `hf auth login`");
  }
  if (says("x-error-code: entrynotfound")) {
    throw Error("{} has no config.json. If it is an adapter or a GGUF file, give its base model.",
                repo_id);
  }
  if (has_token && says("x-error-message: invalid credentials")) {
    throw Error("{} rejected your token. Renew HF_TOKEN, or run `hf auth login`.", host);
  }
  // The Hub answers 401 for a repository that does not exist, so as not to reveal private ones.
  if (response.status == 401 || response.status == 404) {
    return fmt::format("it was not found at {} (a private model needs {})", host,
                       has_token ? "a token that may read it" : "HF_TOKEN");
  }
  if (response.status == 429) {
    return fmt::format("{} limits how often you may ask (HTTP status 429): wait a few minutes{}",
                       host, has_token ? "" : ", or set HF_TOKEN for a higher limit");
  }
  return fmt::format("{} answered with HTTP status {}", host, response.status);
}

HttpRequest request_for(std::string_view repo_id, std::string_view file) {
  return {.url = fmt::format("{}/{}/resolve/main/{}", hub_endpoint(), repo_id, file),
          .bearer_token = read_token(),
          .ca_file = environment({"SSL_CERT_FILE"}),
          .time_limit = time_limit(),
          .size_limit = kLargestJson};
}

}  // namespace

bool is_repo_id(std::string_view text) {
  const std::size_t slash = text.find('/');
  const bool named = slash == std::string_view::npos ? is_repo_name(text)
                                                     : is_repo_name(text.substr(0, slash)) &&
                                                           is_repo_name(text.substr(slash + 1));
  return named && text.find("--") == std::string_view::npos &&
         text.find("..") == std::string_view::npos && !text.ends_with(".git");
}

std::string hub_endpoint() {
  std::string endpoint = environment({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

std::optional<fs::path> find_cached_config(std::string_view repo_id) {
  const fs::path repository =
      path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub") /
      fmt::format("models--{}", fmt::join(split(repo_id, "/"), "--"));
  const std::string revision(
      trim(read_start(repository / "refs" / "main", kLongestLine).value_or("")));
  if (!is_repo_name(revision)) return std::nullopt;
  const fs::path config = repository / "snapshots" / revision / "config.json";
  std::error_code ignored;
  return fs::is_regular_file(config, ignored) ? std::optional(config) : std::nullopt;
}

HubDownload download_config(std::string_view repo_id) {
  if (!is_repo_id(repo_id)) return {.failure = "it is not a Hub id, which looks like owner/name"};
  if (is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})) {
    return {.failure = "offline mode (HF_HUB_OFFLINE) forbids a download"};
  }
  const std::string endpoint = hub_endpoint();
  const HttpRequest request = request_for(repo_id, "config.json");
  HttpResponse response = http_get(request);
  const std::string host = host_of(endpoint);
  if (!response.failure.empty()) {
    return {.failure = fmt::format("the download from {} failed: {}", host, response.failure)};
  }
  if (response.status == 200) return {.config = std::move(response.body)};
  return {.failure = explain_refusal(response, repo_id, host, !request.bearer_token.empty())};
}

std::optional<std::string> download_if_there(std::string_view repo_id, std::string_view file) {
  HttpResponse response = http_get(request_for(repo_id, file));
  if (response.failure.empty() && response.status == 200) return std::move(response.body);
  if (response.failure.empty() && response.status == 404) return std::nullopt;
  throw Error(
      "the download of {}'s {} failed: {}. Try again, or give the model's folder.", repo_id, file,
      response.failure.empty() ? fmt::format("HTTP status {}", response.status) : response.failure);
}

}  // namespace dryfit
