#include "run/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace dryfit {
namespace {

// Of Landlock's second, third and sixth versions, which older headers lack.
constexpr std::uint64_t kMoveBetweenFolders = 1 << 13;
constexpr std::uint64_t kTruncate = 1 << 14;
constexpr std::uint64_t kScopeSignals = 1 << 1;

// landlock_ruleset_attr. An older kernel takes it too, while the fields that it lacks are 0.
struct Handled {
  std::uint64_t files = 0;
  std::uint64_t network = 0;
  std::uint64_t scopes = 0;
};

long version() {
  return syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

void allow(int rules, const char* path, std::uint64_t access) {
  const int place = open(path, O_PATH | O_CLOEXEC);
  if (place < 0) return;
  const landlock_path_beneath_attr rule = {access, place};
  syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
  close(place);
}

}  // namespace

bool has_landlock() { return version() >= 1; }

bool confine(const std::filesystem::path& folder) {
  const std::uint64_t writes = LANDLOCK_ACCESS_FS_WRITE_FILE | (version() >= 3 ? kTruncate : 0);
  const std::uint64_t changes = writes | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                                LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |
                                LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |
                                LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM |
                                (version() >= 2 ? kMoveBetweenFolders : 0);
  const Handled handled = {.files = changes, .scopes = version() >= 6 ? kScopeSignals : 0};
  const auto rules =
      static_cast<int>(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
  if (rules < 0) return false;
  for (const char* path : {folder.c_str(), "/dev/shm"}) allow(rules, path, changes);
  for (const char* path : {"/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/pts", "/proc",
                           "/dev/stdout", "/dev/stderr"}) {
    allow(rules, path, writes);
  }
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_landlock_restrict_self, rules, 0) == 0;
}

}  // namespace dryfit
