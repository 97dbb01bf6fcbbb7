#pragma once

// What `fit` takes beside a job's settings.

#include "job/setting.h"

namespace dryfit {
namespace fit_options {

using enum Setting::Type;

// clang-format off
inline constexpr Setting kRows[] = {
  {.name = "margin", .type = Text, .help = "what a fix must leave free: a share of the card, or a size", .fallback = "(2%, or 5% where fragmentation is less certain; 0 with maximize)"},
  {.name = "lock", .type = Repeated, .help = "a setting that no fix may change; repeatable"},
  {.name = "maximize", .type = Choice, .help = "find the largest value that fits, with all else as it is", .aliases = "maximise",
   .choices = "batch=batch_size=per_device_train_batch_size length=max_length"},
  {.name = "write", .type = Text, .help = "save a patched copy of the recipe or the launch line to this file"},
  {.name = "choose", .type = Integer, .help = "the number of the fix to write", .fallback = "(the best that the files can hold)", .least = 1, .most = 99},
  {.name = "force", .type = Boolean, .help = "let --write and --html replace files", .fallback = "false"},
};
// clang-format on

}  // namespace fit_options

consteval const Setting& fit_option(std::string_view name) {
  return row_of(fit_options::kRows, name);
}

}  // namespace dryfit
