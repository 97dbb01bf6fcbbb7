#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/error.h"
#include "core/text.h"
#include "input/flags.h"
#include "input/model_source.h"
#include "report/wrap.h"

namespace dryfit::cli {
namespace {

std::span<const Setting> record_settings() {
  static constexpr Setting kOfRecord[] = {
      {.name = "model",
       .type = Setting::Type::Text,
       .help = "Hub id, folder or config.json; the first word does as well"},
      {.name = "trust_remote_code",
       .type = Setting::Type::Boolean,
       .help = "run the model's own code, and record that",
       .fallback = "false"},
      {.name = "transformers_version",
       .type = Setting::Type::Release,
       .help = "take a Python that has this release",
       .fallback = "(the first that has the type)"},
  };
  return kOfRecord;
}

std::string text_of(const RecordedType& recorded) {
  std::string text =
      wrap(fmt::format("Recorded '{}' from Transformers {}: {}.", recorded.model_type,
                       recorded.transformers.text(), fmt::join(recorded.classes, ", ")),
           0);
  text += recorded.file + '\n';
  if (!recorded.is_used)
    text += wrap("Plans of this type still use the forward pass that is built in.", 0);
  return text;
}

int run_record(const Arguments& arguments) {
  if (!arguments.command.empty())
    throw Error("`dryfit record` takes a model, and no command after --.");
  const Settings settings = parse_flags(with_model_named(arguments.words), record_settings());
  const RecordedType recorded = record_model(settings);
  if (recorded.file.empty()) {
    throw Error(
        "the program cannot be written to the cache. Set DRYFIT_CACHE to a folder that you can "
        "write to.");
  }
  const nlohmann::ordered_json report = {{"schema", 1},
                                         {"model_type", recorded.model_type},
                                         {"transformers", recorded.transformers.text()},
                                         {"classes", recorded.classes},
                                         {"file", recorded.file}};
  fmt::print("{}", arguments.json
                       ? report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n'
                       : text_of(recorded));
  return 0;
}

}  // namespace

const Command kRecord = {
    .name = "record",
    .summary = "record a new model type from the Transformers at hand",
    .examples =
        "dryfit record ./a-model-released-today\n"
        "dryfit record ./a-model-with-its-own-code --trust_remote_code\n",
    .about =
        "Records the forward pass of a model's type, and caches it. That needs a Python with "
        "Transformers 5 and any build of PyTorch, and no GPU or weights. `plan` does so by itself "
        "for a type that is not built in.\n"
        "Exit status: 0 it is recorded, 2 it is not.\n",
    .run = run_record,
    .takes = Command::Takes::Settings,
    .settings = record_settings,
    .has_page = false,
};

}  // namespace dryfit::cli
