#pragma once

// Lays text out for a terminal of 80 columns.

#include <string>
#include <string_view>

namespace dryfit {

inline constexpr std::size_t kTerminalWidth = 80;

std::size_t columns_of(std::string_view utf8);

// Lines, the later ones indented. The first is taken to start at `column`.
std::string wrap(std::string_view text, std::size_t indent = 2, std::size_t column = 0);

// `label`, and `text` in the columns that follow it.
std::string after(std::string_view label, std::string_view text);

}  // namespace dryfit
