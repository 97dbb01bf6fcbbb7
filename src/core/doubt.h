#pragma once

#include <string>

namespace dryfit {

// Something that may move memory, and that was not understood, modelled or reached. A job that has
// one is never said to fit.
struct Doubt {
  std::string setting;  // what --ignore takes
  std::string why;      // whole sentences, which name it

  bool operator==(const Doubt&) const = default;
};

}  // namespace dryfit
