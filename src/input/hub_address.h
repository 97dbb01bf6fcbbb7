#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dryfit {

// The id in the address of a model's page or file, as copied from a browser: on the Hub, or on the
// mirror at `endpoint`. Nothing if `text` is no web address. Throws Error for one that is not of a
// model's main revision.
std::optional<std::string> repo_id_in_address(std::string_view text, std::string_view endpoint);

}  // namespace dryfit
