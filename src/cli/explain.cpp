#include <unistd.h>

#include <iostream>

#include "cli/output.h"

namespace dryfit::cli {
namespace {

int run_explain(const Arguments& arguments) {
  if (arguments.words.empty() && isatty(STDIN_FILENO) != 0)
    std::fputs("Paste the error, and end with Ctrl-D.\n", stderr);
  std::ios::sync_with_stdio(false);  // so that standard input is read in blocks
  const Explanation explanation = explain_words(arguments.all(), std::cin);
  present(explanation, arguments);
  return explanation.found ? 0 : kNoFailureFound;
}

}  // namespace

const Command kExplain = {
    .name = "explain",
    .summary = "why a job ran out, from its log or a memory snapshot",
    .examples =
        "dryfit explain train.log\n"
        "dryfit explain train.log --model Qwen/Qwen3-8B\n"
        "dryfit explain train.log --launch train.sh\n"
        "dryfit explain snapshot.pickle --html report.html\n",
    .about =
        "Says why a job ran out of memory, from its log or a PyTorch memory snapshot. With no "
        "file, it reads standard input. `dryfit plan --help` lists a job's settings.\n"
        "Exit status: 0 a diagnosis, 1 no failure was found, 2 bad input.\n",
    .run = run_explain,
    .takes = Command::Takes::SettingsAndJob,
    .settings = explain_settings,
};

}  // namespace dryfit::cli
