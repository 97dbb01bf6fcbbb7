#include "fit/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include "core/parallel.h"

namespace dryfit {
namespace {

using enum Lever::Kind;

// How far the product of the options' own costs may be above that of their combination.
constexpr double kInteraction = 1.05;
// So that of two combinations that cost nothing, the smaller is taken first.
constexpr double kEffortOfAChange = 1.002;
constexpr double kNearlyFree = 1.02;
// The work of queueing a combination, in events.
constexpr std::int64_t kWorkOfAStep = 20;

Point with(Point point, std::size_t lever, std::size_t level) {
  point[lever] = level;
  return point;
}

bool is_part_of(const Option& part, const Option& whole) {
  return std::ranges::all_of(part.changes, [&](const Change& change) {
    return std::ranges::count(whole.changes, change) > 0;
  });
}

// Of an amount only the ends are tried, and the rest lie on a line between them.
std::vector<double> costs_alone(Trials& trials, Lever& lever) {
  const bool amount = lever.kind == Amount;
  std::erase_if(lever.options, [&](const Option& option) {
    return amount ? !trials.job_with(option.changes) : !trials.run(option.changes).valid;
  });
  std::vector<double> costs = {1};
  for (const Option& option : lever.options) {
    const double share =
        amount ? static_cast<double>(costs.size()) / static_cast<double>(lever.options.size()) : 1;
    const double last = trials.run((amount ? lever.options.back() : option).changes).cost;
    // A size that halves at each step adds most of its cost at the end.
    costs.push_back(1 + (last - 1) * share * (last > 1 && lever.options.size() <= 12 ? share : 1));
  }
  return costs;
}

}  // namespace

SearchSpace::SearchSpace(Trials& trials, std::vector<Lever> levers)
    : levers_(std::move(levers)), costs_(levers_.size()) {
  for_each_index(levers_.size(),
                 [&](std::size_t i) { costs_[i] = costs_alone(trials, levers_[i]); });
}

Changes SearchSpace::changes(const Point& point) const {
  Changes all;
  for (std::size_t lever = 0; lever < point.size(); ++lever) {
    if (point[lever] == 0) continue;
    const Changes& more = option(lever, point[lever]).changes;
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

Effect SearchSpace::effect(const Point& point) const {
  Effect worst = Effect::SameTraining;
  for (std::size_t lever = 0; lever < point.size(); ++lever) {
    if (point[lever] > 0) worst = std::max(worst, option(lever, point[lever]).effect);
  }
  return worst;
}

std::pair<long, std::size_t> rank_of(const Trial& trial, const Changes& changes) {
  return {std::lround(100 * trial.cost), changes.size()};
}

std::int64_t last_where(std::int64_t count, const std::function<bool(std::int64_t)>& holds) {
  std::int64_t low = 0;
  for (std::int64_t high = count; low < high;) {
    const std::int64_t middle = std::midpoint(high, low);
    holds(middle) ? low = middle : high = middle - 1;
  }
  return low;
}

Trial Search::run(const Point& point) {
  const auto [place, is_new] = tried_.try_emplace(point);
  if (is_new) work_ += (place->second = trials_.run(space_.changes(point))).work;
  return place->second;
}

// From what is known, where that settles it.
bool Search::fits(const Point& point) {
  if (std::ranges::any_of(failures_,
                          [&](const Point& failure) { return is_under(point, failure); }))
    return false;
  return std::ranges::any_of(fixes_, [&](const Point& fix) { return is_under(fix, point); }) ||
         run(point).fits;
}

bool Search::is_under(const Point& point, const Point& failure) const {
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (space_.levers()[i].kind == Trade ? point[i] != failure[i] : point[i] > failure[i])
      return false;
  }
  return true;
}

bool Search::holds(const Point& point, const Point& fix) const {
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (fix[i] > 0 && (space_.levers()[i].kind == Amount ? point[i] < fix[i] : point[i] != fix[i]))
      return false;
  }
  return true;
}

// It never falls as a combination grows, although some levers make a step faster.
double Search::effort(const Point& point) const {
  double product = 1;
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (point[i] > 0) product *= kEffortOfAChange * std::max(space_.cost(i, point[i]), 1.0);
  }
  return product;
}

bool Search::may_be_better(const Point& point) const {
  if (!best_) return true;
  double least = 1;
  for (std::size_t i = 0; i < point.size(); ++i) {
    double cheapest = space_.cost(i, point[i]);
    for (const std::size_t level : allowed_[i]) {
      if (level > point[i]) cheapest = std::min(cheapest, space_.cost(i, level));
    }
    least *= cheapest;
  }
  return least <= tried_.at(*best_).cost * kInteraction;
}

void Search::queue(const Point& point) {
  work_ += kWorkOfAStep;
  if (may_be_better(point) && queued_.insert(point).second) queue_.emplace(effort(point), point);
}

void Search::queue_steps_out(const Point& point, const Point& failure) {
  for (std::size_t i = 0; i < point.size(); ++i) {
    const Lever::Kind kind = space_.levers()[i].kind;
    if (kind == Trade && point[i] > 0) continue;
    for (const std::size_t level : allowed_[i]) {
      if (level <= failure[i]) continue;
      queue(with(point, i, level));
      if (kind == Amount) break;
    }
  }
}

// A step that raises the peak, as accumulation may by keeping gradients, says nothing of the
// combinations without it.
bool Search::fails_no_worse(const Point& point, Bytes peak) {
  if (std::ranges::any_of(failures_,
                          [&](const Point& failure) { return is_under(point, failure); }))
    return true;
  if (fits(point)) return false;
  return run(point).valid && run(point).peak <= peak;
}

void Search::grow(Point point) {
  Bytes peak = run(point).peak;
  const auto move_to = [&](const Point& larger) {
    point = larger;
    if (tried_.contains(point)) peak = tried_.at(point).peak;
  };
  // Those that cost next to nothing are first tried together.
  Point together = point;
  for (const std::size_t i : by_cost_) {
    const std::size_t top = allowed_[i].back();
    if (space_.levers()[i].kind == Choice && space_.cost(i, top) <= kNearlyFree &&
        space_.option(i, top).effect == Effect::SameTraining)
      together[i] = std::max(together[i], top);
  }
  if (fails_no_worse(together, peak)) move_to(together);

  for (const std::size_t i : by_cost_) {
    Levels levels;
    for (const std::size_t level : allowed_[i]) {
      if (level > point[i] && may_be_better(with(point, i, level))) levels.push_back(level);
    }
    const auto at = [&](std::int64_t place) { return with(point, i, levels[place - 1]); };
    const auto fails = [&](std::int64_t place) { return fails_no_worse(at(place), peak); };
    const std::int64_t count = std::ssize(levels);
    const std::int64_t failing = count == 0 || fails(count) ? count : last_where(count - 1, fails);
    if (failing < count && !best_) shrink(at(failing + 1));
    if (failing > 0) move_to(at(failing));
  }
  failures_.push_back(point);
}

void Search::try_all() {
  std::vector<Point> points = {Point(allowed_.size())};
  for (std::size_t i = 0; i < allowed_.size(); ++i) {
    for (std::size_t known = points.size(); known-- > 0;) {
      for (const std::size_t level : allowed_[i]) points.push_back(with(points[known], i, level));
    }
  }
  for (const Point& point : points) {
    if (space_.effect(point) == effect_) shrink(point);
  }
}

// Takes as little of one lever as still fits. Returns whether that is less.
bool Search::loosen(Point& point, std::size_t lever) {
  const std::size_t level = point[lever];
  const bool amount = space_.levers()[lever].kind == Amount;
  Levels lower;
  for (const std::size_t other : allowed_[lever]) {
    if (other < level &&
        (amount || is_part_of(space_.option(lever, other), space_.option(lever, level))))
      lower.push_back(other);
  }
  const auto works = [&](std::size_t other) { return run(with(point, lever, other)).fits; };
  if (works(0)) {
    point[lever] = 0;
  } else if (is_small_) {
    if (const auto least = std::ranges::find_if(lower, works); least != lower.end())
      point[lever] = *least;
  } else if (!lower.empty() && works(lower.back())) {
    const std::int64_t failing = last_where(
        std::ssize(lower) - 1, [&](std::int64_t place) { return !works(lower[place - 1]); });
    point[lever] = lower[failing];
  }
  return point[lever] != level;
}

void Search::shrink(Point point) {
  if (!run(point).fits) return;
  // The group's own changes are the last to go, and before them those that cost least.
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (point[i] > 0) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t i) {
    return std::pair(space_.option(i, point[i]).effect, -space_.cost(i, point[i]));
  });
  for (bool changed = true; changed;) {
    changed = false;
    for (const std::size_t i : order) changed |= point[i] > 0 && loosen(point, i);
  }
  if (std::ranges::count(fixes_, point) == 0) fixes_.push_back(point);
  const auto rank = [&](const Point& fix) { return rank_of(run(fix), space_.changes(fix)); };
  if (space_.effect(point) == effect_ && (!best_ || rank(point) < rank(*best_))) best_ = point;
}

std::optional<Point> Search::cheapest(const Filter& allowed, const Budget& budget) {
  const std::vector<Lever>& levers = space_.levers();
  const Point unchanged(levers.size());
  allowed_.assign(levers.size(), {});
  by_cost_.clear();
  queue_.clear();
  queued_.clear();
  best_.reset();
  work_ = 0;
  for (std::size_t i = 0; i < levers.size(); ++i) {
    for (std::size_t level = 1; level <= levers[i].options.size(); ++level) {
      const Option& option = space_.option(i, level);
      if (option.effect <= effect_ && allowed(i, option)) allowed_[i].push_back(level);
    }
    if (!allowed_[i].empty() && levers[i].kind != Trade) by_cost_.push_back(i);
  }
  // The group's own levers come first, so that the first fix found is likely to be of the group.
  std::ranges::stable_sort(by_cost_, {}, [&](std::size_t i) {
    return std::pair(space_.option(i, allowed_[i].back()).effect != effect_,
                     space_.cost(i, allowed_[i].back()));
  });
  double points = 1;
  for (const Levels& levels : allowed_) points *= static_cast<double>(levels.size() + 1);
  is_small_ = points <= static_cast<double>(budget.small_space);
  if (is_small_) {
    try_all();
    return best_;
  }
  for (std::size_t i = 0; i < levers.size(); ++i) {
    for (const std::size_t level : allowed_[i]) {
      if (space_.option(i, level).effect != effect_) continue;
      const Point alone = with(unchanged, i, level);
      queue(alone);
      if (levers[i].kind == Amount) break;
      if (run(alone).fits) shrink(alone);
    }
  }

  while (!queue_.empty() && work_ < (best_ ? budget.patience : budget.most)) {
    const Point point = queue_.extract(queue_.begin()).value().second;
    if (!may_be_better(point)) continue;
    const auto above = [&](const Point& fix) { return fix != point && holds(point, fix); };
    if (std::ranges::any_of(fixes_, above)) continue;
    const auto over = [&](const Point& failure) { return is_under(point, failure); };
    if (const auto known = std::ranges::find_if(failures_, over); known != failures_.end()) {
      queue_steps_out(point, *known);
    } else if (run(point).fits) {
      shrink(point);
    } else if (run(point).valid) {
      grow(point);
      queue_steps_out(point, failures_.back());
    }
  }
  return best_;
}

}  // namespace dryfit
