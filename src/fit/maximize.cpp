#include "fit/maximize.h"

#include "core/error.h"
#include "fit/search.h"
#include "job/resolve_images.h"
#include "plan/variation.h"

namespace dryfit {
namespace {

// Fragmentation can fail one value and pass a larger one, so some beyond the edge are tried too.
constexpr std::int64_t kProbesBeyondTheEdge = 4;

// `from` fits.
std::int64_t largest_that(const std::function<bool(std::int64_t)>& fits, std::int64_t from,
                          std::int64_t probes) {
  std::int64_t value = 0;
  while (from > 0) {
    for (value = from; fits(2 * value);) value *= 2;
    value +=
        last_where(value - 1, [&, base = value](std::int64_t more) { return fits(base + more); });
    from = 0;
    for (std::int64_t probe = 1; probe <= probes; ++probe) {
      const std::int64_t beyond = value + probe * std::max<std::int64_t>(value / 128, 1);
      if (fits(beyond)) from = beyond;
    }
  }
  return value;
}

}  // namespace

Maximized maximize(Trials& trials, bool length) {
  const Start& start = trials.start();
  const Job& job = start.job;
  if (length && job.task == Task::ImageClassification)
    throw Error(
        "--maximize length is for a model that reads or writes text. Give --maximize batch.");
  const Setting& setting =
      (length ? length_key(job) : SettingKey("per_device_train_batch_size")).setting();
  const auto with = [&](std::int64_t value) {
    Changes changes = length ? with_length(start, value) : Changes{start.change(setting, value)};
    if (!length && start.settings.is_given("global_batch_size"))
      changes.push_back(
          start.change("global_batch_size", value * job.accumulation * job.parallel.data_ranks()));
    return changes;
  };
  const auto largest = [&](const Changes& beside, std::int64_t from) -> std::int64_t {
    const auto fits = [&](std::int64_t value) {
      return trials.run(joined(with(value), beside)).fits;
    };
    // With varied lengths, a value that passes beyond one that fails has only been lucky.
    return fits(from) ? largest_that(fits, from, job.varied_lengths ? 0 : kProbesBeyondTheEdge) : 0;
  };

  const auto least = std::max(static_cast<std::int64_t>(setting.least),
                              length && !job.objective.generation ? image_tokens(job) : 0);
  const std::int64_t value = largest({}, least);
  const bool is_limit = value > 0 && !trials.run(with(value + 1)).valid;
  Maximized found = {{std::string(setting.name), value, is_limit}, with(value)};

  const std::optional<std::string> expandable = with_expandable_segments(job);
  if (!job.varied_lengths || is_limit || !expandable) return found;
  const std::int64_t more =
      largest({start.change("alloc_conf", *expandable)}, std::max(value + 1, least));
  if (more > 0) {
    found.notes.push_back(fmt::format(
        "Batches of varied length fragment the cache. With PYTORCH_CUDA_ALLOC_CONF={} the largest "
        "{} is {}.",
        *expandable, setting.name, more));
  }
  return found;
}

}  // namespace dryfit
