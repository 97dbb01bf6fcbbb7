// dryfit forks a keeper, and the keeper starts the command. The keeper adopts the command's orphans
// and has no other children, so the run is exactly what descends from it. dryfit itself may have
// some: those of a shell that has replaced itself with dryfit, as `bash -c` does.

#include "run/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "run/landlock.h"

namespace dryfit {
namespace {

using Clock = std::chrono::steady_clock;

constexpr timespec kTick = {0, 50'000'000};
constexpr timespec kTimeToAnswer = {0, 300'000'000};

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

// Both ends are closed when a program is executed.
class Pipe {
 public:
  Pipe() {
    if (pipe2(ends_, O_CLOEXEC) != 0) ends_[0] = ends_[1] = -1;
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) close(end);
  }

  bool is_open() const { return ends_[0] >= 0; }

  template <typename Message>
  [[noreturn]] void send_and_exit(const Message& message) const {
    _exit(write(ends_[1], &message, sizeof message) > 0 ? 0 : 1);
  }

  // Nothing if the child has ended, or executed a program, without sending.
  template <typename Message>
  std::optional<Message> receive() {
    close(std::exchange(ends_[1], -1));
    Message message{};
    return read(ends_[0], &message, sizeof message) > 0 ? std::optional(message) : std::nullopt;
  }

 private:
  int ends_[2];
};

struct Outcome {
  Ending ending;
  int error = 0;  // why the command did not start
};

// The command cannot signal the keeper. It writes to this FIFO, and the kernel sends SIGUSR1.
bool listen_for_stop(const std::filesystem::path& fifo) {
  unlink(fifo.c_str());  // of an earlier run
  if (mkfifo(fifo.c_str(), 0600) != 0) return false;
  const int file = open(fifo.c_str(), O_RDWR | O_CLOEXEC);
  return file >= 0 && fcntl(file, F_SETOWN, getpid()) == 0 && fcntl(file, F_SETSIG, SIGUSR1) == 0 &&
         fcntl(file, F_SETFL, O_ASYNC) == 0;
}

// Returns only if it fails.
void become(const Launch& launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : launch.variables) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
  if (launch.output == Output::ToStandardError) dup2(STDERR_FILENO, STDOUT_FILENO);
  if (has_landlock() && !confine(launch.writable)) return;
  std::vector<std::string> words = launch.command;
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = parse_integer(entry.path().filename().string());
    std::string status;  // "PID (NAME) STATE PARENT ..."
    if (!pid || !std::getline(std::ifstream(entry.path() / "stat"), status)) continue;
    const auto fields = split(status.substr(status.rfind(')') + 1), " ");
    if (fields.size() > 1 && parse_integer(fields[1]) == parent)
      children.push_back(static_cast<pid_t>(*pid));
  }
  return children;
}

// A Python that has imported PyTorch answers with its stack. Other programs ignore this signal.
void ask_for_stacks() {
  std::vector<pid_t> processes = children_of(getpid());
  for (std::size_t next = 0; next < processes.size(); ++next)
    std::ranges::copy(children_of(processes[next]), std::back_inserter(processes));
  // One at a time, so that their lines do not mix, and workers before the script that started them.
  std::ranges::reverse(processes);
  for (const pid_t process : processes) {
    kill(process, SIGURG);
    nanosleep(&kTick, nullptr);
  }
  nanosleep(&kTimeToAnswer, nullptr);
}

// Orphans become this process's children, even those that left its session.
void kill_descendants() {
  for (std::vector<pid_t> children; !(children = children_of(getpid())).empty();) {
    for (const pid_t child : children) kill(child, SIGKILL);
    for (const pid_t child : children) waitpid(child, nullptr, 0);
  }
}

Ending wait_for(pid_t child, const sigset_t& signals, std::optional<double> seconds) {
  using enum Ending::Kind;
  const auto started = Clock::now();
  while (!seconds || std::chrono::duration<double>(Clock::now() - started).count() < *seconds) {
    const int signal = sigtimedwait(&signals, nullptr, &kTick);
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

// An exception must not carry the keeper on into dryfit's own work.
// NOLINTNEXTLINE(bugprone-exception-escape)
Outcome keep(const Launch& launch, const BlockedSignals& signals) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGHUP);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  setenv("DRYFIT_KEEPER", std::to_string(getpid()).c_str(), 1);  // for src/guard/signals.cpp
  Pipe failure;
  const pid_t child = failure.is_open() && listen_for_stop(launch.writable / "stop") ? fork() : -1;
  if (child < 0) return {.error = errno};
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &signals.outer, nullptr);
    become(launch);
    failure.send_and_exit(errno);
  }
  const int error = failure.receive<int>().value_or(0);
  const Ending ending = wait_for(child, signals.blocked, launch.seconds);
  if (ending.kind == Ending::Kind::TimedOut) ask_for_stacks();
  kill_descendants();
  return {ending, error};
}

// Passes on the signals that dryfit gets, and returns the keeper's status.
int wait_for_keeper(pid_t keeper, const sigset_t& signals) {
  int status = 0;
  while (waitpid(keeper, &status, WNOHANG) == 0) {
    const int signal = sigtimedwait(&signals, nullptr, &kTick);
    if (signal > 0 && signal != SIGCHLD) kill(keeper, signal);
  }
  return status;
}

}  // namespace

std::filesystem::path program_folder() {
  return std::filesystem::canonical("/proc/self/exe").parent_path();
}

Ending supervise(const Launch& launch) {
  const BlockedSignals signals;
  Pipe report;
  const pid_t keeper = report.is_open() ? fork() : -1;
  if (keeper < 0) throw Error("cannot start a process: {}.", to_lower(std::strerror(errno)));
  if (keeper == 0) report.send_and_exit(keep(launch, signals));

  const int status = wait_for_keeper(keeper, signals.blocked);
  const auto [ending, error] =
      report.receive<Outcome>().value_or(Outcome{{Ending::Kind::Killed, WTERMSIG(status)}});
  if (error == 0) return ending;
  throw Error("cannot run '{}': {}. Activate the environment that you train in.",
              printable(launch.command.front()), to_lower(std::strerror(error)));
}

}  // namespace dryfit
