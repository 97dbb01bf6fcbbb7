#pragma once

// What the functions on a stack say of the phase of training.

#include <span>
#include <string_view>

#include "trace/trace.h"

namespace dryfit {

// Unknown for most frames. `file` may be empty.
Phase phase_of_frame(std::string_view function, std::string_view file);

// From its frames' phases, innermost first.
Phase phase_of_stack(std::span<const Phase> frames);

}  // namespace dryfit
