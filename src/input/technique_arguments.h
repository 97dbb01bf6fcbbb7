#pragma once

#include "input/reader.h"

namespace dryfit {

// PEFT's rank_pattern, under this name.
void read_rank_pattern(Reader& reader, std::string_view name);

}  // namespace dryfit
