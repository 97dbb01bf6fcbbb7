// libcurl is opened on first use: linking it would load its thirty libraries on every start.
#include "input/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>

namespace dryfit {
namespace {

constexpr int kMostRedirects = 8;

#ifdef __APPLE__
constexpr const char* kLibrary = "libcurl.4.dylib";
#else
constexpr const char* kLibrary = "libcurl.so.4";
#endif

struct Curl {
  template <typename Function>
  Function* find(const char* name) const {
    return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  decltype(&curl_easy_init) init = find<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_setopt) set = find<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_perform) perform = find<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(&curl_easy_getinfo) get = find<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(&curl_easy_cleanup) cleanup = find<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
  decltype(&curl_easy_strerror) describe = find<decltype(curl_easy_strerror)>("curl_easy_strerror");
};

struct Sink {
  std::string* text;
  Bytes limit;
};

std::size_t append(char* data, std::size_t /*size*/, std::size_t count, void* target) {
  const auto& [text, limit] = *static_cast<Sink*>(target);
  if (static_cast<Bytes>(text->size() + count) > limit) return 0;
  text->append(data, count);
  return count;
}

// "https://host:port/".
std::string_view origin_of(std::string_view url) {
  const std::size_t slash = url.find('/', url.find("://") + 3);
  return slash == std::string_view::npos ? url : url.substr(0, slash + 1);
}

// One exchange. `next` receives the absolute address of a redirect, or nothing.
HttpResponse exchange(const Curl& curl, const HttpRequest& request, std::string& next) {
  const std::unique_ptr<CURL, decltype(curl.cleanup)> owner(curl.init(), curl.cleanup);
  CURL* handle = owner.get();
  HttpResponse response;
  Sink headers{&response.headers, request.size_limit};
  Sink body{&response.body, request.size_limit};
  curl.set(handle, CURLOPT_URL, request.url.c_str());
  curl.set(handle, CURLOPT_USERAGENT, "dryfit/" DRYFIT_VERSION);
  curl.set(handle, CURLOPT_NOSIGNAL, 1L);
  // Zero would mean no limit.
  curl.set(handle, CURLOPT_TIMEOUT_MS, std::max<long>(request.time_limit.count(), 1));
  curl.set(handle, CURLOPT_HEADERFUNCTION, append);
  curl.set(handle, CURLOPT_HEADERDATA, &headers);
  curl.set(handle, CURLOPT_WRITEFUNCTION, append);
  curl.set(handle, CURLOPT_WRITEDATA, &body);
  if (!request.ca_file.empty()) curl.set(handle, CURLOPT_CAINFO, request.ca_file.c_str());
  if (!request.bearer_token.empty()) {
    curl.set(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl.set(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }

  const CURLcode code = curl.perform(handle);
  if (code == CURLE_WRITE_ERROR) {
    return {.failure = fmt::format("its answer exceeds {}", format_bytes(request.size_limit))};
  }
  if (code != CURLE_OK) return {.failure = curl.describe(code)};
  const char* location = nullptr;
  curl.get(handle, CURLINFO_RESPONSE_CODE, &response.status);
  curl.get(handle, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) next = location;
  return response;
}

}  // namespace

HttpResponse http_get(const HttpRequest& request) {
  using Clock = std::chrono::steady_clock;
  static const Curl curl;
  if (curl.library == nullptr) return {.failure = fmt::format("{} is not installed", kLibrary)};

  const Clock::time_point deadline = Clock::now() + request.time_limit;
  HttpRequest hop = request;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    if (!hop.url.starts_with("https://") && !hop.url.starts_with("http://")) {
      return {.failure = "the address does not start with https:// or http://"};
    }
    hop.bearer_token = origin_of(hop.url) == origin_of(request.url) ? request.bearer_token : "";
    hop.time_limit = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    std::string next;
    HttpResponse response = exchange(curl, hop, next);
    if (next.empty()) return response;
    hop.url = next;
  }
  return {.failure = "it redirects too many times"};
}

}  // namespace dryfit
