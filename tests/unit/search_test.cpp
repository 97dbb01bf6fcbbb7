#include "fit/search.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>

#include <fmt/format.h>
#include "any_job.h"

namespace dryfit {
namespace {

constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max();

bool advance(Point& point, const SearchSpace& space) {
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (++point[i] <= space.levers()[i].options.size()) return true;
    point[i] = 0;
  }
  return false;
}

// It fits, and would not with one lever left alone or with less of an amount.
bool is_a_fix(Trials& trials, const SearchSpace& space, const Point& point) {
  if (!trials.run(space.changes(point)).fits) return false;
  for (std::size_t i = 0; i < point.size(); ++i) {
    Point less = point;
    for (less[i] = 0; less[i] < point[i]; ++less[i]) {
      const auto is_taken = [&](const Change& change) {
        return std::ranges::count(space.option(i, point[i]).changes, change) > 0;
      };
      const bool is_less = less[i] == 0 || space.levers()[i].kind == Lever::Kind::Amount ||
                           std::ranges::all_of(space.option(i, less[i]).changes, is_taken);
      if (is_less && trials.run(space.changes(less)).fits) return false;
    }
  }
  return true;
}

// A few of the job's levers, so that every combination can be tried.
std::vector<Lever> some_levers(const Start& start) {
  constexpr std::size_t kMostPoints = 150;
  std::vector<Lever> some;
  std::size_t points = 1;
  std::vector<Lever> all = saving_levers(start);
  const auto first =
      *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::ptrdiff_t>(0, std::ssize(all)));
  std::rotate(all.begin(), all.begin() + first, all.end());
  for (Lever& lever : all) {
    lever.options.resize(std::min<std::size_t>(lever.options.size(), 4));
    if (lever.options.empty() || points * (lever.options.size() + 1) > kMostPoints) continue;
    points *= lever.options.size() + 1;
    some.push_back(std::move(lever));
  }
  return some;
}

TEST(Search, EqualsExhaustiveSearchOnSmallSpacesAndNearlyAlwaysWhenItPrunes) {
  int with_a_fix = 0;
  int pruned_alike = 0;
  EXPECT_TRUE(rc::check([&] {
    ModelConfig model = any_model();
    model.sliding_layers.resize(model.layers = 3);
    std::string flags = "--batch_size " + one_of({"2", "8", "12"}) + "--max_length 448 --dtype " +
                        one_of({"bf16", "fp32"}) + one_of({"", "--attn_implementation eager"}) +
                        one_of({"", "--optim adamw_torch"}) +
                        one_of({"", "--lora_r 8 --lora_target_modules all-linear"}) +
                        one_of({"--gpu h100", "--gpu 4xh100"});
    const Job job = load_job(parse_flags(split(flags, " ")), model);
    const Bytes need = std::min(plan_job(job).peak.allocated, job.device.capacity);
    flags += fmt::format("--outside_memory {}B",
                         job.device.capacity - need / 100 * std::stoi(one_of({"65", "80", "95"})));
    RC_LOG() << model.name << ' ' << flags;

    const JobSources sources = JobSources::from_words(split(flags, " "));
    Trials trials(sources, model, {});
    const SearchSpace space(trials, some_levers(trials.start()));
    const auto rank = [&](const Point& point) {
      return rank_of(trials.run(space.changes(point)), space.changes(point));
    };
    for (const Effect effect :
         {Effect::SameTraining, Effect::Precision, Effect::DifferentTraining}) {
      std::optional<Point> best;
      for (Point point(space.levers().size()); advance(point, space);) {
        if (space.effect(point) == effect && is_a_fix(trials, space, point) &&
            (!best || rank(point) < rank(*best)))
          best = point;
      }
      const auto search = [&](std::int64_t small_space) {
        return Search(trials, space, effect)
            .cheapest([](auto&&...) { return true; }, {kEndless, kEndless, small_space});
      };
      const auto found = search(kEndless);
      for (const auto& point : {best, found}) {
        RC_LOG() << "\n";
        for (const Change& change : point ? space.changes(*point) : Changes{})
          RC_LOG() << change.setting.name() << '=' << change.to << ' ';
      }
      RC_ASSERT(found.has_value() == best.has_value());
      if (!found || !best) continue;
      ++with_a_fix;
      RC_ASSERT(is_a_fix(trials, space, *found));
      RC_ASSERT(rank(*found) == rank(*best));
      const auto pruned = search(0);
      pruned_alike += pruned && rank(*pruned) == rank(*best) ? 1 : 0;
    }
  }));
  EXPECT_GT(with_a_fix, 50);
  EXPECT_GE(pruned_alike, 0.95 * with_a_fix);
  fmt::print("Pruning found the best fix in {} of {} spaces.\n", pruned_alike, with_a_fix);
}

}  // namespace
}  // namespace dryfit
