#include "fit/fit.h"

#include <algorithm>
#include <future>

#include "core/error.h"
#include "core/text.h"
#include "fit/groups.h"
#include "fit/options.h"
#include "fit/patch_check.h"
#include "fit/writing.h"
#include "input/flags.h"
#include "plan/worst_launch.h"

namespace dryfit {
namespace {

// Twice the error that the conformance tests allow in allocated memory on one device; and that with
// the 3% that they allow in reserved memory.
constexpr Margin kUsualMargin = {.share = 0.02, .share_if_rough = 0.05};
constexpr std::array kGroups = {Effect::SameTraining, Effect::Precision, Effect::DifferentTraining};

Margin parse_margin(const std::string& text) {
  if (const std::optional<Bytes> bytes = parse_size(text)) return {.bytes = *bytes};
  const bool percent = text.ends_with('%');
  const std::optional<double> number =
      parse_number(text.substr(0, text.size() - (percent ? 1 : 0)));
  if (number && *number >= 0 && *number < (percent ? 100 : 1))
    return {.share = *number / (percent ? 100 : 1)};
  throw Error(
      "--margin cannot be '{}'. Give a share of the card, such as 5%, or a size, such as 2GiB.",
      printable(text));
}

// A lock on one way of doing something holds for the other ways too.
Names parse_locks(const Names& given) {
  static const std::pair<std::string_view, Names> kImplied[] = {
      {"gradient_checkpointing", {"checkpoint_blocks"}},
      {"deepspeed",
       split("zero_stage offload_optimizer offload_param reduce_bucket_size overlap_comm "
             "stage3_max_reuse_distance stage3_prefetch_bucket_size sub_group_size",
             " ")},
      {"fsdp", {"fsdp_auto_wrap_policy", "fsdp_offload_params"}}};
  Names locked;
  for (const std::string& list : given) {
    for (std::string name : split(list, ", ")) {
      name.erase(0, name.find_first_not_of('-'));
      const Setting* setting = look_up_setting(name);
      if (setting == nullptr) {
        Names known;
        for (const Setting& other : all_settings()) known.emplace_back(other.name);
        throw Error("--lock cannot be '{}', which is no setting. Did you mean {}?", printable(name),
                    nearest(name, known));
      }
      locked.emplace_back(setting->name);
      for (const auto& [lock, implied] : kImplied) {
        if (lock == setting->name) locked.insert(locked.end(), implied.begin(), implied.end());
      }
    }
  }
  return locked;
}

Fix outline(Trials& trials, Effect effect, const Changes& changes) {
  Fix fix = {effect, changes, trials.run(changes).cost, trials.plan(changes),
             trials.sources().words(as_flags(changes))};
  std::erase_if(fix.changes, [](const Change& change) { return change.from == change.to; });
  return fix;
}

std::vector<Fix> describe(Trials& trials, const Speller& speller, Effect effect,
                          std::vector<Changes> found) {
  std::ranges::stable_sort(
      found, {}, [&](const Changes& changes) { return rank_of(trials.run(changes), changes); });
  std::vector<Fix> fixes;
  for (const Changes& changes : found) {
    Fix fix = outline(trials, effect, changes);
    std::optional<Spelled> spelled = spell_and_check(trials, speller, changes, fix.plan);
    if (!spelled) continue;
    fix.spelled = std::move(*spelled);
    fixes.push_back(std::move(fix));
  }
  return fixes;
}

// Nobody would take a fix that is slower and no simpler than one that disturbs the training less,
// or one that is far slower than another of its own group.
bool is_outdone(const Fix& fix, const Fix& other) {
  constexpr double kSlower = 1.02;
  constexpr double kFarSlower = 2;
  if (fix.effect == Effect::Hardware) return false;
  if (other.effect == fix.effect) return fix.cost > kFarSlower * other.cost;
  return fix.cost > kSlower * other.cost && fix.changes.size() >= other.changes.size();
}

void find_fixes(Trials& trials, const Offer& offer, FitResult& result) {
  const SearchSpace space(trials, offer.filtered(saving_levers(trials.start())));
  std::vector<std::future<std::vector<Fix>>> groups;
  groups.reserve(kGroups.size() + 1);
  for (const Effect effect : kGroups) {
    groups.push_back(std::async(std::launch::async, [&, effect] {
      const std::size_t most = effect == Effect::SameTraining ? 3 : 2;
      return describe(trials, offer.speller, effect,
                      search_group(trials, space, offer, effect, most));
    }));
  }
  groups.push_back(std::async(std::launch::async, [&] {
    return describe(trials, offer.speller, Effect::Hardware, search_hardware(trials, offer));
  }));
  for (auto& group : groups) {
    for (Fix& fix : group.get()) {
      const auto outdoes = [&](const Fix& other) { return is_outdone(fix, other); };
      if (std::ranges::none_of(result.fixes, outdoes)) result.fixes.push_back(std::move(fix));
    }
  }
  if (result.fixes.empty() || result.fixes.front().effect == Effect::Hardware)
    result.least_need = std::min(trials.plan(all_levers(trials, space)).peak.needs_at_most,
                                 result.plan.peak.needs_at_most);
}

}  // namespace

std::span<const Setting> fit_settings() { return fit_options::kRows; }

FitResult fit_words(std::span<const std::string> words) {
  const auto [flags, command] = split_at_dashes(words);
  std::vector<Setting> table(all_settings().begin(), all_settings().end());
  table.insert(table.end(), fit_settings().begin(), fit_settings().end());
  const Settings options = parse_flags(with_model_named(flags), table);
  Settings job_flags = options;
  for (const Setting& setting : fit_settings()) job_flags.erase(setting);
  if (!options.has("gpu"))
    throw Error("--gpu is missing. Name the card that the job has to fit, as in --gpu 24GB.");
  if (options.has(fit_option("choose")) && !options.has(fit_option("write")))
    throw Error("--choose needs --write.");

  const LoadedJob job = load_for_search({job_flags, command});
  return fit_job(job.sources, job.model, options);
}

FitResult fit_job(const JobSources& sources, const ModelConfig& model, const Settings& options) {
  const auto maximized = options.get<std::int64_t>(fit_option("maximize"));
  const auto given = options.get<std::string>(fit_option("margin"));
  const Margin margin = given ? parse_margin(*given) : maximized ? Margin{} : kUsualMargin;
  Trials trials(sources, model, margin);
  const Speller speller(trials);
  const Offer offer = {speller,
                       parse_locks(options.get<Names>(fit_option("lock")).value_or(Names{}))};

  FitResult result = {
      .plan = trials.plan({}), .margin = margin.of(trials.start().job), .locked = offer.locked};
  if (maximized) {
    const Maximized found = maximize(trials, maximized == 1);
    result.maximum = found.maximum;
    std::ranges::copy(found.notes, std::back_inserter(result.plan.warnings));
    if (found.maximum.value > 0) {
      result.fixes = describe(trials, speller, Effect::DifferentTraining, {found.changes});
      // The value holds even where the files cannot say it.
      if (result.fixes.empty())
        result.fixes = {outline(trials, Effect::DifferentTraining, found.changes)};
    }
  } else if (trials.run({}).fits) {
    // Room that may not be there is not spent.
    if (result.plan.unsure.empty())
      result.speedups =
          describe(trials, speller, Effect::SameTraining, search_speedups(trials, offer));
  } else {
    find_fixes(trials, offer, result);
  }
  if (const auto path = options.get<std::string>(fit_option("write")))
    result.written = write_fix(result, speller,
                               {*path, options.get<std::int64_t>(fit_option("choose")),
                                options.get<bool>(fit_option("force")) == true});
  return result;
}

PlannedJob plan_words(std::span<const std::string> words) {
  auto [sources, model] = load_worst(JobSources::from_words(words));
  const Settings settings = sources.read();
  Plan plan = plan_within_guards(settings, model);
  const bool wants_fix =
      plan.verdict && plan.as_read() != Verdict::Fits && settings.get<bool>("suggest_fix") != false;
  return {std::move(sources), std::move(model), std::move(plan), wants_fix};
}

std::optional<Fix> best_fix(const JobSources& sources, const ModelConfig& model) {
  Trials trials(sources, model, kUsualMargin);
  const Speller speller(trials);
  const Offer offer = {speller};
  const SearchSpace space(trials, offer.filtered(saving_levers(trials.start())));
  for (const Effect effect : kGroups) {
    std::vector<Fix> found =
        describe(trials, speller, effect, search_group(trials, space, offer, effect, 1));
    if (!found.empty()) return std::move(found.front());
  }
  std::vector<Fix> found =
      describe(trials, speller, Effect::Hardware, search_hardware(trials, offer));
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

}  // namespace dryfit
