#pragma once

// Changes one value in a user's file, and leaves every other byte as it is.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace dryfit {

// In JSON or YAML that has been read once already. `path` has dots between its levels, and matches
// in any case. What is missing of it is added.
std::string set_key(std::string text, std::string_view path, const nlohmann::ordered_json& value);

// The value as the arguments of a script take it, for a launch line that is one command.
std::string set_argument(std::string script, const std::string& key,
                         const nlohmann::ordered_json& value);
std::string set_variable(std::string script, const std::string& name, const std::string& value);
// The commands that start training, as the script writes them.
std::string launch_text(const std::string& script, const std::string& file);

// With no context, in the form that `patch` reads.
std::string unified_diff(const std::string& path, std::string_view before, std::string_view after);

}  // namespace dryfit
