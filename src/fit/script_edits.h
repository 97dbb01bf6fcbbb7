#pragma once

// Writes a fix into a Python script.

#include "sources/python_job.h"

namespace dryfit {

// The flag of the launch line that the script takes this key from, without its dashes.
std::optional<std::string> flag_for_key(const PythonJob& job, const std::string& key);

// Absent if the script has no place for one of them.
std::optional<script::Source> edit_script(const PythonJob& job, const Assignments& assignments);

}  // namespace dryfit
