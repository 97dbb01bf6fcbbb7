#pragma once

// Finds the cheapest combination of levers that fits and holds nothing that it does not need.
//
// Combinations are taken from the cheapest, as estimated from each option alone. One that does not
// fit is first grown into the largest that still does not, which rules out all below that one; only
// the steps out from under it are queued. One that fits is shrunk until no change can go. So a
// search runs tens of trials in a space of millions. It assumes that saving more never turns a fit
// into a failure. Where that is not so it may miss a fix but cannot make a wrong one:
// each fix, and each of its changes, is put to a trial of its own.

#include <functional>
#include <set>

#include "fit/trials.h"

namespace dryfit {

// For each lever, 0 or the place of its option from 1.
using Point = std::vector<std::size_t>;

class SearchSpace {
 public:
  // Tries each lever alone, and drops the options that are not valid.
  SearchSpace(Trials& trials, std::vector<Lever> levers);

  const std::vector<Lever>& levers() const { return levers_; }
  const Option& option(std::size_t lever, std::size_t level) const {
    return levers_[lever].options[level - 1];
  }
  double cost(std::size_t lever, std::size_t level) const { return costs_[lever][level]; }
  Changes changes(const Point& point) const;
  Effect effect(const Point& point) const;

 private:
  std::vector<Lever> levers_;
  std::vector<std::vector<double>> costs_;  // of each option alone
};

// Costs are estimates, so they are compared to a hundredth. Then fewer changes are better.
std::pair<long, std::size_t> rank_of(const Trial& trial, const Changes& changes);

// The searches of one group of fixes, each of which uses what the last ones found.
class Search {
 public:
  using Filter = std::function<bool(std::size_t lever, const Option& option)>;

  Search(Trials& trials, const SearchSpace& space, Effect effect)
      : trials_(trials), space_(space), effect_(effect) {}

  struct Budget {
    std::int64_t patience;          // the work after which a better fix is no longer looked for
    std::int64_t most;              // and that after which it gives up without one
    std::int64_t small_space = 64;  // up to this many combinations, each is tried
  };

  std::optional<Point> cheapest(const Filter& allowed, const Budget& budget);

 private:
  using Levels = std::vector<std::size_t>;

  Trial run(const Point& point);
  bool fits(const Point& point);
  bool is_under(const Point& point, const Point& failure) const;
  bool holds(const Point& point, const Point& fix) const;
  double effort(const Point& point) const;
  bool may_be_better(const Point& point) const;

  void queue(const Point& point);
  void queue_steps_out(const Point& point, const Point& failure);
  void grow(Point point);
  bool fails_no_worse(const Point& point, Bytes peak);
  void try_all();
  bool loosen(Point& point, std::size_t lever);
  void shrink(Point point);

  Trials& trials_;
  const SearchSpace& space_;
  Effect effect_;
  std::map<Point, Trial> tried_;
  std::vector<Point> failures_;
  std::vector<Point> fixes_;

  // Of the search under way.
  std::vector<Levels> allowed_;
  std::vector<std::size_t> by_cost_;  // the levers
  std::set<std::pair<double, Point>> queue_;
  std::set<Point> queued_;
  std::optional<Point> best_;
  std::int64_t work_ = 0;
  bool is_small_ = false;
};

// The last of `count` places at which `holds`, counting from 1, if those come first. Else 0.
std::int64_t last_where(std::int64_t count, const std::function<bool(std::int64_t)>& holds);

}  // namespace dryfit
