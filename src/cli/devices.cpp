#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "job/device.h"

namespace dryfit::cli {
namespace {

int run_devices(const Arguments& arguments) {
  if (arguments.json) {
    nlohmann::ordered_json report = {{"schema", 1}};
    for (const Device& card : device_catalog()) {
      report["devices"].push_back(
          {{"id", card.id},
           {"name", card.name},
           {"capacity_bytes", card.capacity},
           {"capability",
            card.runtime == Runtime::Cuda ? nlohmann::ordered_json(card.capability) : nullptr},
           {"multiprocessors", card.multiprocessors},
           {"outside_bytes", {card.outside.low, card.outside.high}}});
    }
    fmt::print("{}\n", report.dump(2));
    return 0;
  }
  constexpr std::string_view kRow = "{:<20}{:<20}{:>10}{:>11}  {}\n";
  fmt::print(kRow, "--gpu", "card", "capacity", "capability", "outside PyTorch");
  for (const Device& card : device_catalog()) {
    fmt::print(kRow, card.id, card.name,
               fmt::format("{:.2f} GiB", static_cast<double>(card.capacity) / kGiB),
               card.runtime == Runtime::Cuda
                   ? fmt::format("{}.{}", card.capability / 10, card.capability % 10)
                   : "",
               fmt::format("{} to {} MiB", card.outside.low / kMiB, card.outside.high / kMiB));
  }
  fmt::print(
      "\nA size, such as --gpu 24GB, is an Ampere card sold as that size.\nA TPU slice is named by "
      "its cores, as in tpu-v3-8.\n");
  return 0;
}

}  // namespace

const Command kDevices = {
    .name = "devices",
    .summary = "the cards that --gpu knows",
    .examples =
        "dryfit devices\n"
        "dryfit devices --json\n",
    .about = "Lists the cards that --gpu knows, with the memory that each one reports.\n",
    .run = run_devices,

};

}  // namespace dryfit::cli
