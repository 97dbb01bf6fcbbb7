#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "cli/commands.h"
#include "report/report.h"

namespace dryfit::cli {

int run_explain(const Arguments& arguments) {
  if (arguments.help) {
    fmt::print(
        "dryfit explain train.log\n"
        "dryfit explain train.log --model Qwen/Qwen3-8B\n"
        "dryfit explain train.log --launch train.sh\n"
        "dryfit explain snapshot.pickle\n\n"
        "Says why a job ran out of memory, from its log or a PyTorch memory snapshot. With no "
        "file, it\n"
        "reads standard input. `dryfit plan --help` lists a job's settings.\n"
        "Exit status: 0 a diagnosis, 1 no failure was found, 2 bad input.\n\n");
    print_settings(explain_settings());
    return 0;
  }
  if (arguments.words.empty() && isatty(STDIN_FILENO) != 0)
    std::fputs("Paste the error, and end with Ctrl-D.\n", stderr);
  std::ios::sync_with_stdio(false);  // so that standard input is read in blocks
  const Explanation explanation = explain_words(arguments.all(), std::cin);
  fmt::print("{}", arguments.json ? json_report(explanation) : text_report(explanation));
  return explanation.found ? 0 : kNoFailureFound;
}

}  // namespace dryfit::cli
