// Prints the seconds that `fit` takes a job's step to last: `step_time --model ...`.

#include "fit/step_time.h"

#include <fmt/format.h>

#include "input/job_sources.h"
#include "plan/plan.h"

using namespace dryfit;

int main(int argc, char** argv) try {
  const std::vector<std::string> flags(argv + 1, argv + argc);
  const Settings settings = JobSources::from_words(flags).read();
  const Job job = load_job(settings, load_model_of(settings));
  fmt::print("{}\n", step_time(job, simulate(job)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
