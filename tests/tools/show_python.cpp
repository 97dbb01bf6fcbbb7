// Prints what dryfit makes of Python files.
//
//   show_python tree FILE...   a line of JSON for each: its tree, or the error as a string
//   show_python keys FILE      a line of JSON for each job: its keys, with null for the unknown
//   ones

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "sources/python_scripts.h"

namespace {

using dryfit::script::Node;

std::string quote(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// [kind, begin, end, text, child...]
void append_tree(const Node& node, std::string& out) {
#define DRYFIT_NAME(name) #name,
  static constexpr const char* kNames[] = {DRYFIT_PYTHON_NODES(DRYFIT_NAME)};
#undef DRYFIT_NAME
  out += fmt::format(R"(["{}",{},{},{})", kNames[static_cast<int>(node.kind)], node.span.begin,
                     node.span.end, node.text.empty() ? R"("")" : quote(node.text));
  for (const Node& child : node.children) append_tree(child, out += ',');
  out += ']';
}

std::string keys_in(const std::string& path) {
  dryfit::Files files;
  std::string lines;
  const auto jobs = dryfit::PythonScripts().jobs_of({path}, files, {});
  for (const dryfit::PythonJob& job : *jobs) {
    nlohmann::json keys = nlohmann::json::object();
    for (const auto& [name, key] : job.document.keys)
      keys[name] = key.unresolved ? nlohmann::json() : nlohmann::json(key.text);
    for (const auto& [name, origin] : job.document.nulls) keys[name] = "None";
    for (const dryfit::Diagnostic& one : job.diagnostics) {
      if (one.severity == dryfit::Severity::Unsure) keys["unsure"].push_back(one.text);
    }
    lines += (lines.empty() ? "" : "\n") +
             keys.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return lines.empty() ? "{}" : lines;
}

}  // namespace

int main(int count, char** words) {
  const std::vector<std::string> arguments(words + 1, words + count);
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    std::string line;
    try {
      if (arguments[0] == "keys") {
        line = keys_in(arguments[i]);
      } else {
        append_tree(
            dryfit::script::parse({arguments[i], dryfit::read_users_file(arguments[i], "script")}),
            line);
      }
    } catch (const dryfit::Error& error) {
      line = quote(error.what());
    }
    fmt::print("{}\n", line);
  }
}
