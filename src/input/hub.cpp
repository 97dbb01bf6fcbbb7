#include "input/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <thread>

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

std::string explain_refusal(const HttpResponse& response, const HubPlace& place,
                            const std::string& host, bool has_token) {
  const std::string& repo_id = place.repo_id;
  const std::string headers = to_lower(response.headers);
  const auto says = [&](std::string_view text) { return headers.find(text) != std::string::npos; };
  if (says("x-error-code: gatedrepo")) {
    throw Error("{0} is gated. Accept its terms at {1}/{0}, then {2}, or give its config.json.",
                repo_id, host,
                has_token ? "check that your token may read gated models"
                          : "set HF_TOKEN or run `hf auth login`");
  }
  if (says("x-error-code: revisionnotfound"))
    throw Error("{} has no revision '{}'. Check --model_revision.", repo_id, place.revision);
  if (says("x-error-code: entrynotfound") && !place.subfolder.empty())
    throw Error("{} has no {}/config.json. Check --model_subfolder.", repo_id, place.subfolder);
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

HttpRequest request_for(const HubPlace& place, std::string_view file) {
  return {.url = fmt::format("{}/{}/resolve/{}/{}", hub_endpoint(), place.repo_id,
                             fmt::join(split(place.revision, "/"), "%2F"),
                             (fs::path(place.subfolder) / file).generic_string()),
          .bearer_token = read_token(),
          .ca_file = environment({"SSL_CERT_FILE"}),
          .time_limit = time_limit(),
          .size_limit = kLargestJson};
}

// The wait that the server asks for: in RateLimit, as `"api";r=0;t=55`, or else in Retry-After.
std::optional<std::int64_t> asked_wait(const HttpResponse& response) {
  std::optional<std::int64_t> seconds;
  for (const std::string& line : split(to_lower(response.headers), "\r\n")) {
    const Names words = split(line, ":; ");
    if (words.size() == 2 && words[0] == "retry-after") seconds = parse_integer(words[1]);
    if (response.status == 429 && words.size() == 4 && words[0] == "ratelimit" &&
        words[2] == "r=0" && words[3].starts_with("t="))
      return parse_integer(words[3].substr(2));
  }
  return seconds;
}

// huggingface_hub's http_backoff, but it gives up where a wait would outlast the time limit.
HttpResponse get_with_backoff(HttpRequest request) {
  using Clock = std::chrono::steady_clock;
  constexpr std::array kPassingFaults = {408L, 429L, 500L, 502L, 503L, 504L};
  const Clock::time_point deadline = Clock::now() + request.time_limit;
  for (const std::int64_t usual : {1, 2, 4, 8, 8}) {
    HttpResponse response = http_get(request);
    if (std::ranges::count(kPassingFaults, response.status) == 0) return response;
    const std::chrono::seconds wait(
        std::clamp<std::int64_t>(asked_wait(response).value_or(usual - 1), 0, kMostSeconds) + 1);
    request.time_limit =
        std::chrono::floor<std::chrono::milliseconds>(deadline - Clock::now()) - wait;
    if (request.time_limit < std::chrono::milliseconds(500)) return response;
    std::this_thread::sleep_for(wait);
  }
  return http_get(request);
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

void check_hub_path(std::string_view text, std::string_view what) {
  const auto is_safe = [](char c) {
    return is_name_character(c) || std::string_view("-./+=").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_safe) && !text.starts_with('/') &&
      text.find("..") == std::string_view::npos)
    return;
  throw Error("the model's {} cannot be '{}'. Give a name of letters, digits and . _ - + = /", what,
              printable(text));
}

std::optional<fs::path> find_cached_config(const HubPlace& place) {
  const fs::path repository =
      path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub") /
      fmt::format("models--{}", fmt::join(split(place.repo_id, "/"), "--"));
  // A commit has no ref.
  const std::string commit(trim(
      read_start(repository / "refs" / place.revision, kLongestLine).value_or(place.revision)));
  if (!is_repo_name(commit)) return std::nullopt;
  const fs::path config = repository / "snapshots" / commit / place.subfolder / "config.json";
  std::error_code ignored;
  return fs::is_regular_file(config, ignored) ? std::optional(config) : std::nullopt;
}

HubDownload download_config(const HubPlace& place) {
  if (!is_repo_id(place.repo_id))
    return {.failure = "it is not a Hub id, which looks like owner/name"};
  if (is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})) {
    return {.failure = "offline mode (HF_HUB_OFFLINE) forbids a download"};
  }
  const std::string endpoint = hub_endpoint();
  const HttpRequest request = request_for(place, "config.json");
  HttpResponse response = get_with_backoff(request);
  const std::string host = host_of(endpoint);
  if (!response.failure.empty()) {
    return {.failure = fmt::format("the download from {} failed: {}", host, response.failure)};
  }
  if (response.status == 200) return {.config = std::move(response.body)};
  return {.failure = explain_refusal(response, place, host, !request.bearer_token.empty())};
}

std::optional<std::string> download_if_there(const HubPlace& place, std::string_view file) {
  HttpResponse response = get_with_backoff(request_for(place, file));
  if (response.failure.empty() && response.status == 200) return std::move(response.body);
  if (response.failure.empty() && response.status == 404) return std::nullopt;
  throw Error(
      "the download of {}'s {} failed: {}. Try again, or give the model's folder.", place.repo_id,
      file,
      response.failure.empty() ? fmt::format("HTTP status {}", response.status) : response.failure);
}

}  // namespace dryfit
