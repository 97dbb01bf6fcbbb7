#pragma once

// dryfit's public C++ interface. Everything under src/ is free to change.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dryfit {

struct Answer {
  std::optional<bool> fits;  // false for a tight job; absent without --gpu
  std::int64_t allocated_bytes = 0;
  std::int64_t reserved_bytes = 0;
  std::int64_t device_bytes = 0;
  std::string text;  // the report, as `dryfit plan` prints it
  std::string json;  // and as it does with --json
};

// Takes the flags of `dryfit plan`, one word an element. Bad input throws std::runtime_error, with
// a message for the user. Threads may call it at the same time.
[[gnu::visibility("default")]] Answer plan(const std::vector<std::string>& flags);

struct Advice {
  bool succeeded = false;                       // the job fits already, or there is a fix
  std::vector<std::vector<std::string>> fixes;  // in the report's order, each as flags for `plan`
  std::string text;
  std::string json;
};

// Likewise for `dryfit fit`.
[[gnu::visibility("default")]] Advice fit(const std::vector<std::string>& flags);

}  // namespace dryfit
