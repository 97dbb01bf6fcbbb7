#pragma once

// Changes one value in a user's file, and leaves every other byte as it is.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace dryfit {

// In JSON or YAML that has been read once already. `path` has dots between its levels, and matches
// in any case. What is missing of it is added.
std::string set_key(std::string text, std::string_view path, const nlohmann::ordered_json& value);

// These change every launch of a script that can be changed from within it. `file` is the script's
// path, beside which the files that it sources are looked for.
std::string set_argument(std::string script, const std::string& key,
                         const nlohmann::ordered_json& value, const std::string& file = {});
std::string set_variable(std::string script, const std::string& name, const std::string& value,
                         const std::string& file = {});
// The commands that start training, and the assignments that they draw on, as written.
std::string launch_text(const std::string& script, const std::string& file);

// With no context, in the form that `patch` reads.
std::string unified_diff(const std::string& path, std::string_view before, std::string_view after);

}  // namespace dryfit
