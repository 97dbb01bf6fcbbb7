// Prints the launches of each script, as a line of JSON for each.
//
// usage: show_launches [--set KEY VALUE] SCRIPT...
// With --set, it gives each script's text with that flag set instead. VALUE is JSON.

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "fit/text_edits.h"
#include "input/files.h"
#include "sources/launch_line.h"

namespace {

using Json = nlohmann::ordered_json;

Json launches_of(const std::string& script, const std::string& file) {
  Json launches = Json::array();
  for (const dryfit::ShellCommand& command : dryfit::find_launches(script, file)) {
    Json launch = {{"words", Json::array()},
                   {"unresolved", Json::array()},
                   {"variables", Json::object()},
                   {"doubts", Json::array()}};
    for (const dryfit::ShellWord& word : command.words) {
      launch["words"].push_back(word.text);
      if (word.unresolved) launch["unresolved"].push_back(word.text);
    }
    for (const auto& [name, value] : command.variables) launch["variables"][name] = value.text;
    for (const dryfit::Doubt& doubt : command.doubts) launch["doubts"].push_back(doubt.why);
    launches.push_back(std::move(launch));
  }
  return launches;
}

}  // namespace

int main(int count, char** words) try {
  const bool sets = count > 3 && std::string_view(words[1]) == "--set";
  for (int i = sets ? 4 : 1; i < count; ++i) {
    Json result;
    try {
      const std::string script = dryfit::read_users_file(words[i], "script");
      result = sets ? Json(dryfit::set_argument(script, words[2], Json::parse(words[3]), words[i]))
                    : launches_of(script, words[i]);
    } catch (const dryfit::Error& error) {
      result = {{"error", error.what()}};
    }
    fmt::print("{}\n", result.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
