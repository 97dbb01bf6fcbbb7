#pragma once

// Finds a Python with Transformers, and runs python/dryfit/record in it.

#include "store/store.h"

namespace dryfit::store {

struct Installation {
  std::filesystem::path python;
  Version transformers;
};

// "5.27" of "5.27.1" or "5.28.0.dev0".
std::optional<Version> parse_release(std::string_view text);

// For the Python package, as it is imported: its interpreter, and the folder that holds `dryfit`.
void set_host_python(std::filesystem::path python, std::filesystem::path packages);

// The first Python whose Transformers has the type, and is of `release` if that is given. They are
// tried in this order: DRYFIT_PYTHON alone; the package's; an active environment's; that beside the
// program; PATH's. Throws NotRecorded.
Installation find_installation(const Request& request, std::optional<Version> release);

// The program's text. Progress goes to the standard error. Throws Error.
std::string run_recorder(const Installation& installation, const Request& request);

}  // namespace dryfit::store
