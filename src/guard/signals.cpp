// A signal reaches only the processes of the dry run. To any other it seems to be sent.
//
// These calls are made in signal handlers and after vfork, so they do not allocate.

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>

#include "interpose.h"

using namespace dryfit::guard;

namespace {

pid_t number_at(std::string_view text) {
  pid_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Read as the library loads, since a script may clear or overwrite its environment later.
std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  const char* copy = value != nullptr ? strdup(value) : nullptr;
  return copy != nullptr ? copy : "";  // NOLINT(clang-analyzer-unix.Malloc): kept for good
}

// Every process of the run descends from it, since it adopts the orphans.
const pid_t kKeeper = number_at(variable("DRYFIT_KEEPER"));
const std::string_view kNotes = variable("DRYFIT_VGPU_NOTES");

class Text {
 public:
  Text& operator<<(std::string_view more) {
    size_ += more.copy(letters_.data() + size_, letters_.size() - 1 - size_);
    return *this;
  }
  Text& operator<<(int number) {
    std::array<char, 12> digits{};
    std::to_chars(digits.begin(), digits.end() - 1, number);
    return *this << digits.data();
  }

  // The start of the file that `path` names, or nothing.
  static Text of_file(const Text& path) {
    Text text;
    const Word file = syscall(SYS_openat, AT_FDCWD, path.view().data(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return text;
    text.size_ = std::max(syscall(SYS_read, file, text.letters_.data(), kSize - 1), Word{0});
    syscall(SYS_close, file);
    return text;
  }

  // Ends with a null.
  std::string_view view() const { return {letters_.data(), size_}; }

 private:
  static constexpr std::size_t kSize = 256;
  std::array<char, kSize> letters_{};
  std::size_t size_ = 0;
};

struct Process {
  pid_t parent = 0;
  pid_t group = 0;
  Text name;
};

std::optional<Process> look_up(pid_t pid) {
  const Text file = Text::of_file(Text() << "/proc/" << pid << "/stat");
  const std::string_view status = file.view();  // "PID (NAME) S PARENT GROUP ..."
  const std::size_t open = status.find('('), close = status.rfind(')');
  if (close == std::string_view::npos || close + 4 >= status.size()) return std::nullopt;
  const std::string_view numbers = status.substr(close + 4);
  return Process{number_at(numbers), number_at(numbers.substr(numbers.find(' ') + 1)),
                 Text() << status.substr(open + 1, close - open - 1)};
}

bool is_of_the_run(pid_t pid) {
  // An ancestor may end during the walk. Its children have another parent by the next.
  constexpr int kWalks = 3;
  for (int walk = 0; walk < kWalks; ++walk) {
    for (pid_t at = pid;;) {
      if (at == getpid()) return true;
      const std::optional<Process> process = look_up(at);
      if (!process) break;
      if (process->parent == 0) return false;
      if (process->parent == kKeeper) return true;
      at = process->parent;
    }
  }
  return false;
}

// For src/run/notes.cpp. Signal 0 only asks whether the process is there.
void note_dropped(const Process& process, int signal) {
  if (signal == 0 || kNotes.empty()) return;
  const Word file =
      syscall(SYS_openat, AT_FDCWD, kNotes.data(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return;
  Text line;
  line << "signal " << process.name.view().substr(0, process.name.view().find('\n')) << "\n";
  syscall(SYS_write, file, line.view().data(), line.view().size());
  syscall(SYS_close, file);
}

template <typename Send>
Word to_process(pid_t pid, int signal, const Send& send) {
  if (is_of_the_run(pid)) return send();
  const std::optional<Process> process = look_up(pid);
  if (!process) return fail(ESRCH);
  note_dropped(*process, signal);
  return 0;
}

template <typename Visit>
void for_each_process(const Visit& visit) {
  const Word folder = syscall(SYS_openat, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  alignas(dirent64) std::array<char, 1024> entries{};
  for (Word size = 0;
       (size = syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
    for (Word at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
      if (const pid_t pid = number_at(entry->d_name); pid > 0) visit(pid);
      at += entry->d_reclen;
    }
  }
  syscall(SYS_close, folder);
}

// As kill(2) reads `target`. A group may hold both kinds of process, so each gets its own call.
Word send_signal(pid_t target, int signal) {
  const auto send = [signal](pid_t pid) {
    return to_process(pid, signal, [=] { return syscall(SYS_kill, pid, signal); });
  };
  if (target > 0) return send(target);
  const bool to_all = target == -1;
  const Word group = target == 0 ? getpgrp() : -Word{target};
  bool sent = false;
  for_each_process([&](pid_t pid) {
    const std::optional<Process> process = look_up(pid);
    if (process && pid != getpid() && (to_all || process->group == group)) sent |= send(pid) == 0;
  });
  // Last, since it may be the end of this process.
  if (!to_all && group == getpgrp()) return send(getpid());
  return sent ? 0 : fail(ESRCH);
}

pid_t process_of(int pidfd) {
  const Text file = Text::of_file(Text() << "/proc/self/fdinfo/" << pidfd);
  constexpr std::string_view kField = "\nPid:\t";
  const std::size_t at = file.view().find(kField);
  return at == std::string_view::npos ? 0 : number_at(file.view().substr(at + kField.size()));
}

}  // namespace

// clang-format off
REPLACEMENT(kill, (pid_t target, int signal)) { return send_signal(target, signal); }
REPLACEMENT(killpg, (pid_t group, int signal)) {
  return group < 0 ? fail(EINVAL) : send_signal(-group, signal);
}
REPLACE(sigqueue, (pid_t pid, int signal, Word value),
        to_process(pid, signal, [&] { return next(pid, signal, value); }))
REPLACE(tgkill, (pid_t pid, pid_t thread, int signal),
        to_process(pid, signal, [&] { return next(pid, thread, signal); }))
REPLACE(pidfd_send_signal, (int pidfd, int signal, Word info, Word flags),
        to_process(process_of(pidfd), signal, [&] { return next(pidfd, signal, info, flags); }))
// clang-format on
