#pragma once

// The environment variables that shape a job.

#include <optional>

#include "job/settings.h"
#include "shell/shell.h"

namespace dryfit {

bool shapes_a_launch(std::string_view variable);

// Null unless it is exported, and not empty.
const ShellWord* variable_of(const ShellCommand& command, const std::string& name);

struct VisibleDevices {
  std::int64_t count = 0;  // on one machine
  std::string variable;
};
std::optional<VisibleDevices> visible_devices(const ShellCommand& command);

// Sets the allocator's options, and doubts each variable that moves memory and is not modelled.
void read_memory_variables(const ShellCommand& command, const std::string& place,
                           Settings& settings);

}  // namespace dryfit
