#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/text.h"
#include "input/config_json.h"
#include "input/model_catalog.h"
#include "report/wrap.h"
#include "training/simulate.h"

namespace dryfit::cli {
namespace {

// A long id pushes its type aside.
void print_row(std::string_view id, std::string_view type, std::string_view parameters) {
  const std::string start = fmt::format("{:<40} {} ", id, type);
  fmt::print("{}{:>{}}\n", start, parameters, 80 - std::min<std::size_t>(start.size(), 80));
}

int run_models(const Arguments& arguments) {
  nlohmann::ordered_json report = {{"schema", 1}};
  if (!arguments.json) print_row("--model", "type", "parameters");
  for (const CatalogEntry& entry : catalog_entries()) {
    const std::int64_t count = count_parameters(entry.config);
    for (const std::string& id : entry.ids) {
      report["models"].push_back(
          {{"id", id}, {"model_type", entry.model_type}, {"parameters", count}});
      if (arguments.json) continue;
      print_row(id, entry.model_type, with_commas(count));
    }
  }
  const Names types = built_in_types();
  report["model_types"] = types;
  if (arguments.json) {
    fmt::print("{}\n", report.dump(2));
    return 0;
  }
  fmt::print(
      "\n{}\n{}",
      wrap(fmt::format("Any other Hub id, folder or config.json works too, of these {} types: {}.",
                       types.size(), fmt::join(types, ", ")),
           0),
      wrap("Another type is recorded from the Transformers at hand: see `dryfit record "
           "--help`.",
           0));
  return 0;
}

}  // namespace

const Command kModels = {
    .name = "models",
    .summary = "the models that are built in",
    .examples =
        "dryfit models\n"
        "dryfit models --json\n",
    .about =
        "Lists the models and the model types that are built in. They need no network, even if "
        "gated.\n",
    .run = run_models,

};

}  // namespace dryfit::cli
