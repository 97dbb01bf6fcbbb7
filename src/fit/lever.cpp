#include "fit/lever.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {

Change Start::change(SettingKey setting, std::string to) const {
  const std::string_view fallback = setting.setting().fallback;
  const auto assumed = std::ranges::find(job.assumptions, setting.name(), &Assumption::setting);
  std::string from = assumed != job.assumptions.end() ? assumed->value
                     : settings.has(setting)          ? settings.find(setting)->text
                     : fallback.starts_with('(')      ? ""
                                                      : std::string(fallback);
  if (const auto number = parse_integer(from)) from = std::to_string(*number);  // such as 1e9
  return {setting, std::move(from), std::move(to)};
}

Changes resplit(const Start& start, std::int64_t batch) {
  return {start.change("per_device_train_batch_size", batch),
          start.change("gradient_accumulation_steps",
                       start.job.batch * start.job.accumulation / batch)};
}

Settings as_flags(const Changes& changes) {
  Settings flags;
  for (const Change& change : changes) flags.set(change.setting, change.to);
  return flags;
}

}  // namespace dryfit
