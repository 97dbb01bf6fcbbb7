#include "run/run.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "core/error.h"
#include "input/flags.h"
#include "report/report.h"

namespace dryfit::cli {

int run_script(const Arguments& arguments) {
  if (arguments.help) {
    fmt::print(
        "dryfit run --gpu h100 -- python train.py\n"
        "dryfit run --gpu 8xA100-40GB -- torchrun --nproc_per_node 8 train.py\n\n"
        "Runs the command after -- on a virtual GPU. Its writes and uploads are discarded.\n"
        "Exit status: 0 it fits, 1 it does not or is tight, 2 bad or unsupported input, 3 the "
        "script failed.\n\n");
    print_settings(run_settings());
    return 0;
  }
  if (arguments.command.empty()) {
    throw Error("put the command after --, as in `dryfit run --gpu h100 -- python train.py`.");
  }
  const auto [plan, seen] = dry_run(parse_flags(arguments.words, run_settings()), arguments.command,
                                    arguments.json ? Output::ToStandardError : Output::Unchanged);
  fmt::print("{}", arguments.json ? json_report(plan, &seen) : '\n' + text_report(plan, &seen));
  return plan.verdict == Verdict::Fits ? kFits : kDoesNotFit;
}

}  // namespace dryfit::cli
