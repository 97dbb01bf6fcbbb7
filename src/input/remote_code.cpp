#include "input/remote_code.h"

#include <algorithm>

#include "core/system.h"
#include "core/text.h"
#include "input/hub.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLargestModule = 4 * kMiB;
constexpr std::size_t kMostModules = 128;

// With those that it imports, as dynamic_module_utils.get_relative_imports finds them.
void add_module(const std::string& module, const fs::path& folder, store::OwnCode& modules) {
  if (modules.contains(module)) return;
  const bool is_name = !module.empty() && std::ranges::all_of(module, [](char c) {
    return is_name_character(c) || c == '-';
  });
  if (!is_name || modules.size() == kMostModules) {
    throw store::NotRecorded("its code reaches '{}', and only {} plain modules are followed.",
                             printable(module), kMostModules);
  }
  const fs::path file = folder / (module + ".py");
  std::error_code ignored;
  const std::optional<std::string> text = !folder.empty() && fs::is_regular_file(file, ignored)
                                              ? read_start(file, kLargestModule)
                                              : std::nullopt;
  if (!text || std::ssize(*text) > kLargestModule) {
    throw store::NotRecorded(
        "its code, {}.py, is not beside its config. Give the model's folder, or fetch the code "
        "with `hf download ID --include '*.py' --include '*.json'`.",
        module);
  }
  modules[module] = *text;
  for (const std::string& line : split(*text, "\n")) {
    const std::vector<std::string> words = split(line, " \t");
    const bool imports = words.size() > 2 && words[0] == "from" && words[2] == "import";
    if (imports && words[1].size() > 1 && words[1].starts_with('.'))
      add_module(words[1].substr(1), folder, modules);
  }
}

}  // namespace

RemoteCode read_remote_code(const nlohmann::json& auto_map, const fs::path& folder) {
  RemoteCode code;
  for (const auto& [loader, named] : auto_map.items()) {
    if (!named.is_string() || (loader != "AutoConfig" && !loader.starts_with("AutoModel")))
      continue;
    // "module.Class", or "owner/repository--module.Class".
    std::string reference = named;
    fs::path home = folder;
    if (const std::size_t dashes = reference.find("--"); dashes != std::string::npos) {
      const std::string repository = reference.substr(0, dashes);
      const auto config = is_repo_id(repository) ? find_cached_config({repository}) : std::nullopt;
      home = config ? config->parent_path() : fs::path();
      reference.erase(0, dashes + 2);
    }
    if (reference.find("--") != std::string::npos || std::ranges::count(reference, '.') != 1)
      throw store::NotRecorded("its auto_map has '{}', not module.Class.", printable(reference));
    add_module(reference.substr(0, reference.find('.')), home, code.modules);
    code.auto_map[loader] = reference;
  }
  return code;
}

}  // namespace dryfit
