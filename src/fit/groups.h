#pragma once

// The fixes of each group, as changes.

#include "fit/search.h"
#include "fit/spelling.h"

namespace dryfit {

// What the user's framework can say, less what the user has locked.
struct Offer {
  const Speller& speller;
  Names locked;

  bool allows(const Changes& changes) const;
  std::vector<Lever> filtered(std::vector<Lever> levers) const;
};

// The cheapest fix, and then others that each do without something of the one before.
std::vector<Changes> search_group(Trials& trials, const SearchSpace& space, const Offer& offer,
                                  Effect effect, std::size_t most_fixes);

// The smallest card that takes the job, and the fewest of its own.
std::vector<Changes> search_hardware(Trials& trials, const Offer& offer);

// For a job that fits: each lever as far as it can go back, and all of them together.
std::vector<Changes> search_speedups(Trials& trials, const Offer& offer);

// Every lever at its last option, as far as they go together.
Changes all_levers(Trials& trials, const SearchSpace& space);

}  // namespace dryfit
