#pragma once

// The one table of a job's settings. Flags, help, assumptions and the reference page all come from
// it. It is a header so that the compiler can check each name in the code against it.

#include <algorithm>
#include <array>

#include "job/rows/engines.h"
#include "job/rows/job.h"
#include "job/rows/objective.h"
#include "job/rows/swift.h"
#include "job/rows/techniques.h"

namespace dryfit::setting_table {

template <std::size_t... kSizes>
constexpr auto joined_rows(const Setting (&... parts)[kSizes]) {
  std::array<Setting, (kSizes + ...)> rows{};
  auto next = rows.begin();
  ((next = std::copy_n(parts, kSizes, next)), ...);
  return rows;
}

inline constexpr auto kRows =
    joined_rows(kJobRows, kObjectiveRows, kTechniqueRows, kEngineRows, kSwiftRows);

}  // namespace dryfit::setting_table
