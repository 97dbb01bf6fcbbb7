#pragma once

#include <compare>
#include <string>

namespace dryfit {

// A library's release. Patch releases do not change what is modelled.
struct Version {
  int major = 0;
  int minor = 0;

  auto operator<=>(const Version&) const = default;
  std::string text() const { return std::to_string(major) + '.' + std::to_string(minor); }
};

}  // namespace dryfit
