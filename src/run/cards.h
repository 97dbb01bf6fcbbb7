#pragma once

// Judges each card that a command used.

#include "run/notes.h"
#include "run/record.h"

namespace dryfit {

struct Circumstances {
  const Settings& settings;
  const Hardware& hardware;
  const Notes& notes;
  bool script_failed = false;  // after its training was cut short
};

// At least one of the records has a step. Their traces are taken.
DryRun judge_cards(const Circumstances& circumstances, std::span<Record> records);

}  // namespace dryfit
