#pragma once

#include "explain/guesses.h"
#include "fit/trials.h"

namespace dryfit {

// A tensor that fits the log, and the job that it would belong to.
struct Lead {
  Match match;
  Guess guess;
};

std::vector<Lead> follow(const Trials& trials, const Guess& guess, const Evidence& evidence);
// Over all guesses: the best of each kind, and the best first.
std::vector<Lead> find_leads(const Trials& trials, const Evidence& evidence);

std::string name_of(const Lead& lead);
bool is_attention_scores(const Match& match);

// Each only where it is above 0.
Changes sizes_for(const Start& start, std::int64_t batch, std::int64_t length);

}  // namespace dryfit
