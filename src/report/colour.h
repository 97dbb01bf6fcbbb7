#pragma once

#include <string>
#include <string_view>

namespace dryfit {

// A text report with a terminal's colour codes put in. Its text stays as it is.
std::string coloured(std::string_view report);

}  // namespace dryfit
