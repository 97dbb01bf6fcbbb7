#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "input/hub.h"

namespace dryfit {

// What the address of a model's page or file names, as copied from a browser: on the Hub, or on the
// mirror at `endpoint`. Nothing if `text` is no web address. Throws Error for one of no model.
std::optional<HubPlace> place_in_address(std::string_view text, std::string_view endpoint);

}  // namespace dryfit
