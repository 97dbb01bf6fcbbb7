#pragma once

#include <compare>
#include <string>

namespace dryfit {

// A library's release. Patch releases do not change what is modelled.
struct Version {
  int major = 0;
  int minor = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0 for a pointer
  auto operator<=>(const Version&) const = default;
  std::string text() const { return std::to_string(major) + '.' + std::to_string(minor); }
};

}  // namespace dryfit
