#pragma once

// Breaks long lines of code where their language allows it, so that they can still be pasted.

#include <string>
#include <string_view>

namespace dryfit {

std::string break_shell(std::string_view script, std::size_t width);
std::string break_python(std::string_view code, std::size_t width);

}  // namespace dryfit
