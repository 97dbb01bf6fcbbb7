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
  T value(TypedKey<T> key, std::string_view why = {}) {
    return value_or<T>(key, key.setting().fallback, why);
  }

  template <typename T>
  T value_or(TypedKey<T> key, std::string_view fallback, std::string_view why) {
    return value_as<T>(look_up(key, fallback, why));
  }

  bool flag_or(TypedKey<bool> key, bool fallback, std::string_view why) {
    return value_or<bool>(key, fallback ? "true" : "false", why);
  }

  Version release(TypedKey<Version> key, Version fallback, Version oldest, Version pinned,
                  std::string_view why);
  void assume(SettingKey key, std::string value, std::string_view why);
  void forbid_together(TypedKey<bool> one, TypedKey<bool> other) const;

  Settings settings;
  Job& job;

 private:
  Value look_up(SettingKey key, std::string_view fallback, std::string_view why);
};

// Parts of the stages below.
void choose_method(Defaults& defaults);
void suggest_for_method(Defaults& defaults);
void resolve_loss(Defaults& defaults);
// Gives the job its length too. Prompts and completions are each padded to `multiple`.
void resolve_generation(Defaults& defaults, std::int64_t multiple);

// In this order.
void resolve_framework(Defaults& defaults);
void resolve_parallelism(Defaults& defaults);
void resolve_data(Defaults& defaults);
void resolve_method(Defaults& defaults);
void resolve_objective(Defaults& defaults);
void check_parallelism(Defaults& defaults);

}  // namespace dryfit
