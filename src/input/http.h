#pragma once

#include <chrono>
#include <string>

#include "core/bytes.h"

namespace dryfit {

struct HttpRequest {
  std::string url;
  std::string bearer_token;                // sent only to the scheme, host and port of `url`
  std::string ca_file;                     // empty for the system's certificates
  std::chrono::milliseconds time_limit{};  // for everything, redirects included
  Bytes size_limit = 0;
};

struct HttpResponse {
  std::string failure;  // why no complete answer came; empty if one did
  long status = 0;
  std::string headers;
  std::string body;
};

HttpResponse http_get(const HttpRequest& request);

}  // namespace dryfit
