#pragma once

// The stages by which settings become a Job.

#include "job/job.h"
#include "job/settings.h"

namespace dryfit {

// Reads settings, and notes in the job each default that it falls back on with a reason.
class Defaults {
 public:
  Defaults(Settings given, Job& resolved) : settings(std::move(given)), job(resolved) {}

  template <typename T>
  T value(std::string_view name, std::string_view why = {}) {
    return value_or<T>(name, find_setting(name).fallback, why);
  }

  template <typename T>
  T value_or(std::string_view name, std::string_view fallback, std::string_view why) {
    using Held = std::conditional_t<std::is_enum_v<T>, std::int64_t, T>;
    return static_cast<T>(std::get<Held>(look_up(name, fallback, why)));
  }

  bool flag_or(std::string_view name, bool fallback, std::string_view why) {
    return value_or<bool>(name, fallback ? "true" : "false", why);
  }

  Version release(std::string_view name, Version fallback, Version oldest, Version pinned,
                  std::string_view why);
  void assume(std::string_view name, std::string value, std::string_view why);
  void forbid_together(std::string_view one, std::string_view other) const;

  Settings settings;
  Job& job;

 private:
  Value look_up(std::string_view name, std::string_view fallback, std::string_view why);
};

// In this order.
void resolve_framework(Defaults& defaults);
void resolve_parallelism(Defaults& defaults);
void resolve_data(Defaults& defaults);
void resolve_method(Defaults& defaults);

}  // namespace dryfit
