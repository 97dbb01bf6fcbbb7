#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace dryfit {

enum class Output : std::uint8_t { Unchanged, ToStandardError };

// Changes to this process's environment. No value removes the variable.
using Variables = std::map<std::string, std::optional<std::string>>;

struct Launch {
  std::vector<std::string> command;
  Variables variables;
  std::filesystem::path writable;  // the kernel refuses writes elsewhere, if it can
  Output output = Output::Unchanged;
  std::optional<double> seconds;
};

struct Ending {
  enum class Kind : std::uint8_t {
    Exited,
    Killed,
    Stopped,  // enough has been seen: a process wrote to the FIFO `stop` in `writable`
    TimedOut,
    Interrupted,
  };
  Kind kind = Kind::Exited;
  int code = 0;  // the exit status or the signal
};

// Where this program is.
std::filesystem::path program_folder();

// Runs the command. However it or this process ends, none of its descendants is left, and no other
// process is touched. Throws Error if it cannot start.
Ending supervise(const Launch& launch);

}  // namespace dryfit
