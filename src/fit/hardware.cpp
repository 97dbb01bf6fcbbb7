#include <fmt/format.h>

#include <algorithm>

#include "fit/groups.h"
#include "fit/sharding_levers.h"

namespace dryfit {
namespace {

constexpr std::int64_t kMostDevices = 1024;

// One machine's worth, and then whole machines.
std::vector<std::int64_t> counts_above(std::int64_t ranks) {
  std::vector<std::int64_t> counts;
  for (std::int64_t count = 2; count <= kMostDevices; count += count < 8    ? 1
                                                               : count < 64 ? 8
                                                                            : count / 2 / 8 * 8) {
    if (count > ranks) counts.push_back(count);
  }
  return counts;
}

Changes moved_to(const Start& start, const Device& card, std::int64_t count) {
  Changes changes = {
      start.change("gpu", count > 1 ? fmt::format("{}x{}", count, card.id) : card.id)};
  // A change of --gpu drops the capacity that was given, so more of the same card say it again.
  if (const Settings::Entry* given = start.settings.find("capacity")) {
    changes.push_back(start.change("capacity", card.id == start.job.device.id
                                                   ? given->text
                                                   : fmt::format("{}MiB", card.capacity / kMiB)));
  }
  if (count != start.job.parallel.ranks && start.settings.is_flag("num_processes"))
    changes.push_back(start.change("num_processes", count));
  if (count != start.job.parallel.ranks && start.settings.has("dp_shard_size")) {
    const std::int64_t copies = start.settings.get<std::int64_t>("dp_replicate_size").value_or(1);
    changes.push_back(
        start.change("dp_shard_size", ceil_div(count, start.job.parallel.split.ranks() * copies)));
  }
  return changes;
}

std::optional<Changes> smallest_card(Trials& trials) {
  const Job& job = trials.start().job;
  std::vector<Changes> larger;
  for (const Device& card : device_catalog()) {
    if (!card.mainstream || card.runtime != job.device.runtime ||
        card.capacity <= job.device.capacity)
      continue;
    Changes changes = moved_to(trials.start(), card, job.parallel.ranks);
    if (trials.job_with(changes)) larger.push_back(std::move(changes));
  }
  const std::int64_t too_small = last_where(
      std::ssize(larger), [&](std::int64_t place) { return !trials.run(larger[place - 1]).fits; });
  return too_small < std::ssize(larger) ? std::optional(larger[too_small]) : std::nullopt;
}

// More devices help only if the batch is shared among them, or the model is.
std::optional<Changes> fewest_cards(Trials& trials, const Offer& offer, const Changes& sharding) {
  const Start& start = trials.start();
  const Job& job = start.job;
  const std::int64_t sequences = job.batch * job.accumulation * job.parallel.data_ranks();
  const bool must_divide = start.settings.is_given("global_batch_size");
  const bool shards =
      !sharding.empty() || job.parallel.as<Zero>() != nullptr || job.parallel.as<Fsdp>() != nullptr;
  std::vector<Changes> more;
  for (const std::int64_t count : counts_above(job.parallel.ranks)) {
    if (count % job.parallel.split.ranks() != 0) continue;
    const std::int64_t readers = count / job.parallel.split.ranks();
    Changes changes = moved_to(start, job.device, count);
    changes.insert(changes.end(), sharding.begin(), sharding.end());
    if (must_divide || !shards) {
      if (sequences % readers != 0 || job.task == Task::Embedding) continue;
      std::int64_t batch = std::min(job.batch, sequences / readers);
      while (sequences / readers % batch != 0) --batch;
      if (batch != job.batch) changes.push_back(start.change("per_device_train_batch_size", batch));
      if (sequences / readers / batch != job.accumulation)
        changes.push_back(start.change("gradient_accumulation_steps", sequences / readers / batch));
    }
    if (offer.allows(changes)) more.push_back(std::move(changes));
  }
  const auto fails = [&](std::int64_t place) { return !trials.run(more[place - 1]).fits; };
  if (more.empty() || fails(std::ssize(more))) return std::nullopt;
  return more[last_where(std::ssize(more) - 1, fails)];
}

}  // namespace

std::vector<Changes> search_hardware(Trials& trials, const Offer& offer) {
  const Start& start = trials.start();
  if (std::ranges::count(offer.locked, "gpu") > 0) return {};
  std::vector<Changes> fixes;
  if (std::optional<Changes> card = smallest_card(trials)) fixes.push_back(std::move(*card));
  std::optional<Changes> cards = fewest_cards(trials, offer, {});
  const Job& job = start.job;
  const std::optional<Changes> loading = loading_for_shards(start);
  const bool can_shard = loading && job.task != Task::Embedding && !is_compiled_by_xla(job) &&
                         !job.parallel.shards_weights();
  if (!cards && can_shard) {
    const bool zero = job.parallel.as<Zero>() != nullptr ||
                      !offer.allows({start.change("fsdp", "full_shard auto_wrap")});
    const Changes sharding = joined(
        {zero ? start.change("zero_stage", 3) : start.change("fsdp", "full_shard auto_wrap")},
        *loading);
    if (!trials.run(sharding).fits) cards = fewest_cards(trials, offer, sharding);
  }
  // Nobody takes many times the cards where larger ones will do.
  constexpr std::int64_t kManyTimes = 8;
  const auto is_excessive = [&](const Changes& changes) {
    return parse_hardware(changes.front().to).count > kManyTimes * job.parallel.ranks;
  };
  if (cards && (fixes.empty() || !is_excessive(*cards))) fixes.push_back(std::move(*cards));
  return fixes;
}

}  // namespace dryfit
