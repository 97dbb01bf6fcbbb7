#include "fit/maximize.h"

#include "core/error.h"
#include "fit/search.h"

namespace dryfit {

Maximized maximize(Trials& trials, bool length) {
  const Start& start = trials.start();
  const Job& job = start.job;
  if (length && job.task == Task::ImageClassification)
    throw Error(
        "--maximize length is for a model that reads or writes text. Give --maximize batch.");
  const Setting& setting =
      (length ? SettingKey("max_length") : SettingKey("per_device_train_batch_size")).setting();
  const auto with = [&](std::int64_t value) {
    Changes changes = {start.change(setting, value)};
    if (!length && start.settings.is_given("global_batch_size"))
      changes.push_back(
          start.change("global_batch_size", value * job.accumulation * job.parallel.ranks));
    return changes;
  };
  const auto fits = [&](std::int64_t value) { return trials.run(with(value)).fits; };
  const auto least = static_cast<std::int64_t>(setting.least);
  std::int64_t value = fits(least) ? least : 0;
  // Fragmentation can fail one value and pass a larger one, so some beyond the edge are tried too.
  constexpr std::int64_t kProbes = 4;
  for (std::int64_t from = value; from > 0;) {
    for (value = from; fits(2 * value);) value *= 2;
    value +=
        last_where(value - 1, [&, base = value](std::int64_t more) { return fits(base + more); });
    from = 0;
    for (std::int64_t probe = 1; probe <= kProbes; ++probe) {
      const std::int64_t beyond = value + probe * std::max<std::int64_t>(value / 128, 1);
      if (fits(beyond)) from = beyond;
    }
  }
  return {{std::string(setting.name), value, value > 0 && !trials.run(with(value + 1)).valid},
          with(value)};
}

}  // namespace dryfit
