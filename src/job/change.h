#pragma once

#include "job/settings.h"

namespace dryfit {

// One setting of a fix.
struct Change {
  SettingKey setting;
  std::string from;  // empty where it was not set
  std::string to;

  bool operator==(const Change&) const = default;
};
using Changes = std::vector<Change>;

}  // namespace dryfit
