#include "job/defaults.h"

#include <algorithm>

#include "core/error.h"
#include "job/releases.h"

namespace dryfit {

Value Defaults::look_up(SettingKey key, std::string_view fallback, std::string_view why) {
  if (const Settings::Entry* entry = settings.find(key)) {
    if (entry->origin.kind == Origin::Kind::Default) assume(key, entry->text, entry->origin.place);
    return entry->value;
  }
  if (!why.empty()) assume(key, std::string(fallback), why);
  return parse_value(key.setting(), fallback);
}

void Defaults::assume(SettingKey key, std::string value, std::string_view why) {
  if (std::ranges::count(job.assumptions, key.name(), &Assumption::setting) > 0) return;
  job.assumptions.push_back({std::string(key.name()), std::move(value), std::string(why)});
}

void Defaults::forbid_together(TypedKey<bool> one, TypedKey<bool> other) const {
  if (settings.get<bool>(one) == true && settings.get<bool>(other) == true) {
    throw Error("{} and {} contradict each other. Give one of them.", settings.spelling(one),
                settings.spelling(other));
  }
}

Version Defaults::release(TypedKey<Version> key, Version fallback, Version oldest, Version pinned,
                          std::string_view why) {
  auto version = value_or<Version>(key, fallback.text(), why);
  if (version.minor < 0) {
    version =
        version.major == pinned.major ? pinned : Version{version.major, kLastTransformers4.minor};
  }
  if (version < oldest || version.major > pinned.major) {
    throw Error("--{} {} is not modelled. Give a release from {} to {}.", key.name(),
                version.text(), oldest.text(), pinned.text());
  }
  if (version > pinned) {
    job.diagnostics.push_back(
        unsure(Code::NewerRelease, std::string(key.name()),
               fmt::format("--{} {} is newer than dryfit knows, and is planned as {}.", key.name(),
                           version.text(), pinned.text())));
  }
  return std::min(version, pinned);
}

}  // namespace dryfit
