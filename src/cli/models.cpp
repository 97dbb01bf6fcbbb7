#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/text.h"
#include "input/model_catalog.h"
#include "training/simulate.h"

namespace dryfit::cli {
namespace {

int run_models(const Arguments& arguments) {
  constexpr std::string_view kRow = "{:<40} {:<23}{:>16}\n";
  nlohmann::ordered_json report = {{"schema", 1}};
  if (!arguments.json) fmt::print(kRow, "--model", "type", "parameters");
  for (const CatalogEntry& entry : catalog_entries()) {
    const std::int64_t count = count_parameters(entry.config);
    for (const std::string& id : entry.ids) {
      report["models"].push_back(
          {{"id", id}, {"model_type", entry.model_type}, {"parameters", count}});
      if (arguments.json) continue;
      fmt::print(kRow, id, entry.model_type, with_commas(count));
    }
  }
  fmt::print("{}\n",
             arguments.json
                 ? report.dump(2)
                 : "\nAny other Hub id, folder or config.json of a modelled type works too.");
  return 0;
}

}  // namespace

const Command kModels = {
    .name = "models",
    .summary = "the models that are built in",
    .examples =
        "dryfit models\n"
        "dryfit models --json\n",
    .about = "Lists the models that are built in. They need no network, even if gated.\n",
    .run = run_models,

};

}  // namespace dryfit::cli
