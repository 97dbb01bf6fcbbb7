#include <fmt/format.h>

#include "cli/commands.h"
#include "dryfit.h"

namespace dryfit::cli {

int run_plan(const Arguments& arguments) {
  if (arguments.help) {
    fmt::print(
        "dryfit plan --model NAME [--gpu NAME] [SETTING ...] [--json]\n\n"
        "Names take - or _. A boolean is given alone, or as true or false. Defaults are in "
        "brackets.\n"
        "Exit status: 0 it fits, 1 it does not or is tight, 2 bad input.\n\n");
    print_settings(all_settings());
    return 0;
  }
  const Answer answer = plan(arguments.words);
  fmt::print("{}", arguments.json ? answer.json : answer.text);
  return answer.fits.value_or(true) ? kFits : kDoesNotFit;
}

}  // namespace dryfit::cli
