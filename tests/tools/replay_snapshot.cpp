// Replays a PyTorch memory snapshot under its own settings, and prints as JSON what it recorded
// beside what the model of the allocator gives.
//
//   replay_snapshot FILE [CAPACITY_IN_BYTES]

#include <iostream>
#include <nlohmann/json.hpp>

#include "memory/replay.h"
#include "trace/snapshot.h"

namespace dryfit {
namespace {

nlohmann::json describe(const char* path, const char* capacity) {
  const Snapshot snapshot = load_snapshot(path);
  const Replay result =
      replay(snapshot.trace, parse_allocator_config(snapshot.alloc_conf),
             capacity != nullptr ? std::stoll(capacity) : snapshot.capacity.value_or(kUnlimited));
  nlohmann::json oom;
  if (result.oom) {
    oom = {{"requested", result.oom->requested},
           {"allocated", result.oom->allocated},
           {"reserved", result.oom->reserved},
           {"as_recorded", result.oom->event == snapshot.failed_event}};
  }
  return {{"recorded",
           {{"device", snapshot.device},
            {"has_history", snapshot.has_history},
            {"peak_requested", snapshot.peak_requested},
            {"peak_reserved", snapshot.peak_reserved},
            {"capacity", snapshot.capacity ? nlohmann::json(*snapshot.capacity) : nullptr}}},
          {"peak_allocated", result.peak_allocated},
          {"peak_reserved", result.peak_reserved},
          {"retries", result.retries},
          {"oom", oom}};
}

}  // namespace
}  // namespace dryfit

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: replay_snapshot FILE [CAPACITY_IN_BYTES]");
  std::cout << dryfit::describe(argv[1], argv[2]) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
