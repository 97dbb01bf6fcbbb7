// Prints a trace, one event a line: `list_events snapshot.pickle`, or `list_events --model ...`.
// A job is printed for three steps.

#include <fmt/ranges.h>

#include "core/error.h"
#include "plan/plan.h"
#include "sources/job_sources.h"
#include "trace/cycles.h"
#include "trace/snapshot.h"
#include "training/simulate.h"

using namespace dryfit;

namespace {

Trace simulated(const std::vector<std::string>& flags) {
  const Settings settings = JobSources::from_words(flags).read();
  return simulate(load_job(settings, load_model_of(settings))).trace;
}

struct Printer {
  const Trace& trace;
  int steps = 2;

  bool play(std::size_t begin, std::size_t end) const {
    for (std::size_t i = begin; i < end; ++i) {
      const Event& event = trace.events[i];
      if (event.kind != Event::Kind::Alloc && event.kind != Event::Kind::Free) continue;
      const TensorLabel& tensor = trace.tensors[event.tensor];
      fmt::print("{} {} {} {} {} [{}]\n", event.kind == Event::Kind::Alloc ? '+' : '-',
                 event.tensor, tensor.bytes, tensor.op, trace.modules[tensor.module],
                 fmt::join(tensor.shape, ","));
    }
    return true;
  }
  static int mark() { return 0; }
  bool again(const Cycle& cycle, int /*mark*/) {
    if (cycle.steps > 0 && steps++ == 3) return false;
    for (const auto& [from, to] : cycle.handovers) fmt::print("= {} {} renamed\n", from, to);
    return true;
  }
};

}  // namespace

int main(int argc, char** argv) try {
  const Trace trace = argc == 2 ? load_snapshot(argv[1]).trace : simulated({argv + 1, argv + argc});
  Printer printer = {trace};
  walk(printer, trace);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
