#pragma once

// A loop over tokens has too many rounds to simulate in every layer. Where they are alike, the
// first and the last few are run, and what one of those leaves alive is allocated again for each of
// the others. Memory changes evenly in between, so the peak is among the rounds that run.

#include <cstdint>
#include <functional>

namespace dryfit::sim {

// `stands_for` counts the round itself, and those after it that are left out.
using Round = std::function<void(std::int64_t index, std::int64_t stands_for)>;

// The rounds must run the same operators. If their sizes change, as where a tensor grows, all run.
void run_alike_rounds(std::int64_t count, const Round& round);

}  // namespace dryfit::sim
