#include "fit/groups.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

// Events for each layer of the model, so that a search takes time in proportion to its depth.
constexpr std::int64_t kPatienceForTheBest = 90'000;
constexpr std::int64_t kPatienceForOthers = 15'000;
constexpr std::int64_t kMostForTheFirst = 1'000'000;
constexpr std::int64_t kMostForOthers = 45'000;
constexpr std::int64_t kFewestLayers = 32;

// A shorter text is always faster, so it is cut by more than half only if nothing else will do.
bool is_cut_within(const Option& option, std::int64_t factor) {
  const Change& change = option.changes.front();
  return (change.setting != "max_length" && change.setting != "max_completion_length") ||
         parse_integer(change.to).value_or(0) * factor >= parse_integer(change.from).value_or(0);
}

// Of those of the group, the one that costs most.
std::size_t main_lever(const SearchSpace& space, const Point& fix) {
  std::size_t main = 0;
  const auto weight = [&](std::size_t i) {
    return fix[i] == 0 ? std::pair(-1, 0.0)
                       : std::pair(static_cast<int>(space.option(i, fix[i]).effect),
                                   std::abs(space.cost(i, fix[i]) - 1));
  };
  for (std::size_t i = 1; i < fix.size(); ++i) main = weight(i) > weight(main) ? i : main;
  return main;
}

}  // namespace

bool Offer::allows(const Changes& changes) const {
  return std::ranges::all_of(changes, [&](const Change& change) {
    return change.from == change.to || (std::ranges::count(locked, change.setting.name()) == 0 &&
                                        speller.place_of(change) != Place::Nowhere);
  });
}

std::vector<Lever> Offer::filtered(std::vector<Lever> levers) const {
  for (Lever& lever : levers)
    std::erase_if(lever.options, [&](const Option& option) { return !allows(option.changes); });
  std::erase_if(levers, [](const Lever& lever) { return lever.options.empty(); });
  return levers;
}

std::vector<Changes> search_group(Trials& trials, const SearchSpace& space, const Offer& offer,
                                  Effect effect, std::size_t most_fixes) {
  const std::int64_t layers = std::max(trials.start().blocks.all, kFewestLayers);
  std::vector<bool> spent(space.levers().size());
  bool only_plain = false;
  std::int64_t cut = 2;
  // What needs no code of dryfit's, and no edit beyond the user's files where there are any.
  const auto is_plain = [&](const Change& change) {
    return !is_applied(change) &&
           (!offer.speller.has_files() || offer.speller.place_of(change) == Place::File);
  };
  const auto allowed = [&](std::size_t lever, const Option& option) {
    return !spent[lever] && is_cut_within(option, cut) &&
           (!only_plain || std::ranges::all_of(option.changes, is_plain));
  };

  Search search(trials, space, effect);
  std::vector<Changes> fixes;
  const auto find = [&](std::int64_t patience, std::int64_t most) {
    std::optional<Point> fix = search.cheapest(allowed, {layers * patience, layers * most});
    if (fix && std::ranges::count(fixes, space.changes(*fix)) == 0)
      fixes.push_back(space.changes(*fix));
    return fix;
  };

  const bool same = effect == Effect::SameTraining;
  std::optional<Point> fix =
      find(same ? kPatienceForTheBest : kPatienceForOthers, kMostForTheFirst);
  while (!fix && effect == Effect::DifferentTraining && cut < trials.start().job.length) {
    cut *= 2;
    fix = find(kPatienceForOthers, kMostForTheFirst);
  }
  if (fix && same && fixes.size() < most_fixes && !std::ranges::all_of(fixes.front(), is_plain)) {
    only_plain = true;
    if (const auto plain = find(kPatienceForOthers, kMostForOthers))
      spent[main_lever(space, *plain)] = true;
    only_plain = false;
  }
  while (fix && fixes.size() < most_fixes) {
    spent[main_lever(space, *fix)] = true;
    fix = find(kPatienceForOthers, kMostForOthers);
  }
  return fixes;
}

std::vector<Changes> search_speedups(Trials& trials, const Offer& offer) {
  constexpr double kWorthIt = 0.99;
  const auto furthest = [&](const Lever& lever, const Changes& beside) {
    const auto with = [&](std::int64_t place) {
      return joined(beside, lever.options[place - 1].changes);
    };
    const auto fits = [&](std::int64_t place) { return trials.run(with(place)).fits; };
    const std::int64_t count = std::ssize(lever.options);
    const std::int64_t place = fits(count) ? count : last_where(count - 1, fits);
    return place > 0 && trials.run(with(place)).cost <= kWorthIt * trials.run(beside).cost
               ? with(place)
               : beside;
  };
  std::vector<Changes> found;
  Changes together;
  for (const Lever& lever : offer.filtered(spending_levers(trials.start()))) {
    if (Changes alone = furthest(lever, {}); !alone.empty()) found.push_back(std::move(alone));
    together = furthest(lever, together);
  }
  if (!together.empty() && std::ranges::count(found, together) == 0) found.push_back(together);
  return found;
}

Changes all_levers(Trials& trials, const SearchSpace& space) {
  Point point(space.levers().size());
  for (std::size_t i = 0; i < point.size(); ++i) {
    const Changes without = space.changes(point);
    point[i] = space.levers()[i].options.size();
    const Changes with = space.changes(point);
    if (!trials.job_with(with) || (space.levers()[i].kind == Lever::Kind::Trade &&
                                   trials.run(with).peak >= trials.run(without).peak))
      point[i] = 0;
  }
  return space.changes(point);
}

}  // namespace dryfit
