#include "job/defaults.h"

#include <algorithm>

#include "core/error.h"
#include "job/releases.h"

namespace dryfit {

Value Defaults::look_up(std::string_view name, std::string_view fallback, std::string_view why) {
  if (const Settings::Entry* entry = settings.find(name)) {
    if (entry->origin.kind == Origin::Kind::Default) assume(name, entry->text, entry->origin.place);
    return entry->value;
  }
  if (!why.empty()) assume(name, std::string(fallback), why);
  return parse_value(find_setting(name), fallback);
}

void Defaults::assume(std::string_view name, std::string value, std::string_view why) {
  if (std::ranges::count(job.assumptions, name, &Assumption::setting) > 0) return;
  job.assumptions.push_back({std::string(name), std::move(value), std::string(why)});
}

void Defaults::forbid_together(std::string_view one, std::string_view other) const {
  if (settings.get<bool>(one) == true && settings.get<bool>(other) == true) {
    throw Error("{} and {} contradict each other. Give one of them.", settings.spelling(one),
                settings.spelling(other));
  }
}

Version Defaults::release(std::string_view name, Version fallback, Version oldest, Version pinned,
                          std::string_view why) {
  auto version = value_or<Version>(name, fallback.text(), why);
  if (version.minor < 0) {
    version =
        version.major == pinned.major ? pinned : Version{version.major, kLastTransformers4.minor};
  }
  if (version < oldest || version.major > pinned.major) {
    throw Error("--{} {} is not modelled. Give a release from {} to {}.", name, version.text(),
                oldest.text(), pinned.text());
  }
  if (version > pinned) {
    job.warnings.push_back(fmt::format("--{} {} is newer than dryfit knows; planned as {}.", name,
                                       version.text(), pinned.text()));
  }
  return std::min(version, pinned);
}

}  // namespace dryfit
