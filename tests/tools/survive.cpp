// Replays a job on batches of given lengths: `survive --model ... --gpu ...`. Each line of the
// input is a run, with a length and a target length for each batch, as shares of the job's. For
// each it prints how many steps ran on the card, less its typical memory outside PyTorch.

#include <iostream>
#include <iterator>
#include <sstream>

#include "memory/varied_replay.h"
#include "plan/plan.h"
#include "plan/variation.h"
#include "sources/job_sources.h"

using namespace dryfit;

int main(int argc, char** argv) try {
  const Settings settings = JobSources::from_words(Names(argv + 1, argv + argc)).read();
  const Job job = load_job(settings, load_model_of(settings));
  const Trace trace = simulate(job).trace;
  const VariedSteps steps(job, trace);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    const std::vector<double> shares(std::istream_iterator<double>(words), {});
    std::size_t next = 0;
    const auto next_batch = [&] {
      next += 2;
      return Lengths{shares.at(next - 2), shares.at(next - 1)};
    };
    std::cout << steps_survived(steps.elastic(), parse_allocator_config(job.alloc_conf),
                                job.device.capacity - job.device.outside.typical,
                                std::ssize(shares) / 2 / job.accumulation, next_batch)
              << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
