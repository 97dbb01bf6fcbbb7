#include "job/diagnostic.h"

#include <algorithm>

namespace dryfit {

bool is_worse(const Diagnostics& now, const Diagnostics& before) {
  return std::ranges::any_of(now, [&](const Diagnostic& one) {
    return one.severity != Severity::Note &&
           std::ranges::none_of(before, [&](const Diagnostic& old) { return one.is_like(old); });
  });
}

}  // namespace dryfit
