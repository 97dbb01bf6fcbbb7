#include <fmt/format.h>

#include "cli/commands.h"
#include "dryfit.h"

namespace dryfit::cli {

int run_plan(const Arguments& arguments) {
  if (arguments.help) {
    fmt::print(
        "dryfit plan [--recipe FILE ...] [--launch FILE] [SETTING ...] [--json] [-- LAUNCH "
        "LINE]\n\n"
        "Settings override the launch line, which overrides recipes.\n"
        "Names take - or _. A boolean is given alone, or as true or false. Defaults are in "
        "brackets.\n"
        "Exit status: 0 it fits, 1 it does not or is tight, 2 bad input.\n\n");
    print_settings(all_settings());
    return 0;
  }
  // JSON has no place for the fix, so none is looked for.
  const Answer answer =
      plan(arguments.all(arguments.json ? Names{"--suggest_fix=false"} : Names{}));
  fmt::print("{}", arguments.json ? answer.json : answer.text);
  return answer.fits.value_or(true) ? kFits : kDoesNotFit;
}

}  // namespace dryfit::cli
