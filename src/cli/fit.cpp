#include "fit/fit.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "dryfit.h"

namespace dryfit::cli {

int run_fit(const Arguments& arguments) {
  if (arguments.help) {
    fmt::print(
        "dryfit fit --model Qwen/Qwen3-8B --gpu rtx4090 --lora_r 16 --max_length 4096\n"
        "dryfit fit --recipe sft.yaml --gpu 4xh100 --lock optim --write fixed.yaml\n"
        "dryfit fit --launch train.sh --gpu a100 --maximize batch\n\n"
        "Finds the cheapest changes that make a job fit. `dryfit plan --help` lists a job's "
        "settings.\n"
        "Exit status: 0 it fits or there is a fix, 1 there is none, 2 bad input.\n\n");
    print_settings(fit_settings());
    return 0;
  }
  const Advice advice = fit(arguments.all());
  fmt::print("{}", arguments.json ? advice.json : advice.text);
  return advice.succeeded ? kFits : kDoesNotFit;
}

}  // namespace dryfit::cli
