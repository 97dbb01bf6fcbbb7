#pragma once

#include "fit/fit.h"

namespace dryfit {

// Saves the patched files of one fix, the main one as `path` and any other beside it, and returns
// what the user should be told. It never writes over a file of the job.
Names write_fix(const FitResult& result, const Speller& speller, const std::string& path,
                std::optional<std::int64_t> number);

}  // namespace dryfit
