#include "store/child.h"

#if defined(_WIN32) || defined(__EMSCRIPTEN__)

namespace dryfit::store {

Exit run_child(const Child&, const std::function<void(std::string_view)>&) { return Exit::Failure; }
std::vector<std::filesystem::path> own_folders() { return {}; }

}  // namespace dryfit::store

#else

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere

namespace dryfit::store {
namespace {

constexpr std::size_t kLongestLine = 4096;
constexpr int kTickMilliseconds = 50;

std::vector<std::string> environment_of(const Child& child) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!child.variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : child.variables) {
    if (value) entries.push_back(name + '=' + *value);
  }
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// In this process's group, so that Ctrl-C ends it too.
std::optional<pid_t> spawn(const Child& child, int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  std::vector<std::string> words = child.command;
  std::vector<std::string> variables = environment_of(child);
  pid_t process = 0;
  const int error = posix_spawn(&process, words.front().c_str(), &files, nullptr,
                                pointers_to(words).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&files);
  return error == 0 ? std::optional(process) : std::nullopt;
}

Exit follow(pid_t process, int input, std::chrono::seconds limit,
            const std::function<void(std::string_view)>& on_line) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  std::string line;
  std::optional<Exit> exit;
  while (std::chrono::steady_clock::now() < deadline) {
    std::array<char, kLongestLine> block{};
    pollfd waited = {input, POLLIN, 0};
    const bool ready = poll(&waited, 1, exit ? 0 : kTickMilliseconds) > 0;
    const ssize_t size = ready ? read(input, block.data(), block.size()) : 0;
    for (const char letter : std::string_view(block.data(), std::max<ssize_t>(size, 0))) {
      if (letter == '\n') on_line(std::exchange(line, {}));
      if (letter != '\n' && line.size() < kLongestLine) line += letter;
    }
    if (size > 0) continue;
    if (exit) break;
    // The pipe may outlive it in a process that it started, or close a moment before it ends.
    int status = 0;
    const pid_t ended = waitpid(process, &status, WNOHANG);
    // Where SIGCHLD is ignored there is no status, and what it wrote has to tell.
    if (ended > 0 || (ended < 0 && errno == ECHILD)) {
      exit = status == 0 ? Exit::Success : Exit::Failure;
    } else if (ready) {
      poll(nullptr, 0, 1);
    }
  }
  if (!line.empty()) on_line(line);
  if (exit) return *exit;
  kill(process, SIGKILL);
  waitpid(process, nullptr, 0);
  return Exit::TimedOut;
}

}  // namespace

Exit run_child(const Child& child, const std::function<void(std::string_view)>& on_line) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return Exit::Failure;
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  const std::optional<pid_t> process = spawn(child, ends[1]);
  close(ends[1]);
  const Exit exit = process ? follow(*process, ends[0], child.limit, on_line) : Exit::Failure;
  close(ends[0]);
  return exit;
}

std::vector<std::filesystem::path> own_folders() {
  std::vector<std::filesystem::path> files = {"/proc/self/exe"};
  if (Dl_info place{}; dladdr(reinterpret_cast<void*>(&own_folders), &place) != 0)
    files.emplace_back(place.dli_fname);
  std::vector<std::filesystem::path> folders;
  for (const std::filesystem::path& file : files) {
    std::error_code failed;
    // A relative name is the program's own first word, which says nothing of where it is.
    const std::filesystem::path real = std::filesystem::canonical(file, failed);
    if (file.is_absolute() && !failed) folders.push_back(real.parent_path());
  }
  return folders;
}

}  // namespace dryfit::store

#endif
