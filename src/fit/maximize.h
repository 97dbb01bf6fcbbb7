#pragma once

#include "fit/trials.h"

namespace dryfit {

struct Maximum {
  std::string setting;
  std::int64_t value = 0;  // 0 where none fits
  bool is_limit = false;   // of the model or the setting, not of memory
};

struct Maximized {
  Maximum maximum;
  Changes changes;  // that set it
  Names notes;      // for the report
};

// The largest length, or else batch, that fits with all else as it is.
Maximized maximize(Trials& trials, bool length);

}  // namespace dryfit
