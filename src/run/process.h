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
    Stopped,  // one of its processes sent SIGUSR1, to say that enough has been seen
    TimedOut,
    Interrupted,
  };
  Kind kind = Kind::Exited;
  int code = 0;  // the exit status or the signal
};

// Where this program is.
std::filesystem::path program_folder();

// Runs the command. However it ends, none of its descendants is left. Throws Error if it cannot
// start.
Ending supervise(const Launch& launch);

}  // namespace dryfit
