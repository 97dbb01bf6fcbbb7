#include "run/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/text.h"
#include "run/landlock.h"

namespace dryfit {
namespace {

using Clock = std::chrono::steady_clock;

// Holds the signals that end a run, so that they can be waited for.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigemptyset(&blocked);
    for (const int signal : {SIGCHLD, SIGUSR1, SIGINT, SIGTERM, SIGHUP, SIGQUIT})
      sigaddset(&blocked, signal);
    sigprocmask(SIG_BLOCK, &blocked, &outer);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() {
    const timespec now{};
    while (sigtimedwait(&blocked, nullptr, &now) > 0) continue;
    sigprocmask(SIG_SETMASK, &outer, nullptr);
  }

  sigset_t blocked{};
  sigset_t outer{};
};

// Returns only if it fails.
void become(const Launch& launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : launch.variables) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
  if (launch.output == Output::ToStandardError) dup2(STDERR_FILENO, STDOUT_FILENO);
  if (has_landlock() && !confine_writes(launch.writable)) return;
  std::vector<std::string> words = launch.command;
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
}

pid_t start(const Launch& launch, const sigset_t& signals) {
  int report[2];
  if (pipe2(report, O_CLOEXEC) != 0) throw Error("cannot make a pipe: {}.", std::strerror(errno));
  const pid_t child = fork();
  int error = errno;
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &signals, nullptr);
    become(launch);
    error = errno;
    _exit(write(report[1], &error, sizeof error) > 0 ? 1 : 2);
  }
  close(report[1]);
  const bool failed = child < 0 || read(report[0], &error, sizeof error) > 0;
  close(report[0]);
  if (!failed) return child;
  throw Error("cannot run '{}': {}. Activate the environment that you train in.",
              printable(launch.command.front()), to_lower(std::strerror(error)));
}

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = parse_integer(entry.path().filename().string());
    std::string status;  // "PID (NAME) STATE PARENT ..."
    if (!pid || !std::getline(std::ifstream(entry.path() / "stat"), status)) continue;
    const auto fields = split(status.substr(status.rfind(')') + 1), " ");
    if (fields.size() > 1 && parse_integer(fields[1]) == getpid())
      children.push_back(static_cast<pid_t>(*pid));
  }
  return children;
}

// Orphans become this process's children, even those that left its session.
void kill_descendants() {
  for (std::vector<pid_t> children; !(children = own_children()).empty();) {
    for (const pid_t child : children) kill(child, SIGKILL);
    for (const pid_t child : children) waitpid(child, nullptr, 0);
  }
}

Ending wait_for(pid_t child, const sigset_t& signals, std::optional<double> seconds) {
  using enum Ending::Kind;
  const auto started = Clock::now();
  while (!seconds || std::chrono::duration<double>(Clock::now() - started).count() < *seconds) {
    const timespec tick = {0, 50'000'000};
    const int signal = sigtimedwait(&signals, nullptr, &tick);
    if (signal == SIGUSR1) return {Stopped};
    if (signal > 0 && signal != SIGCHLD) return {Interrupted, signal};
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != child) continue;
      return WIFEXITED(status) ? Ending{Exited, WEXITSTATUS(status)}
                               : Ending{Killed, WTERMSIG(status)};
    }
  }
  return {TimedOut};
}

}  // namespace

std::filesystem::path program_folder() {
  return std::filesystem::canonical("/proc/self/exe").parent_path();
}

Ending supervise(const Launch& launch) {
  const BlockedSignals signals;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const Ending ending = wait_for(start(launch, signals.outer), signals.blocked, launch.seconds);
  kill_descendants();
  return ending;
}

}  // namespace dryfit
