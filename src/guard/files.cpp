// libc's calls that read, write, make or remove a file, sent through the overlay.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <cstring>

#include "through.h"

using namespace dryfit::guard;

namespace {

using enum Links;

// Failure is -1, or null for the calls that return a pointer.
constexpr Word kNull = 0;

template <typename Call>
Word open_through(int directory, Path path, int flags, const Call& call) {
  const bool creates = (flags & O_CREAT) != 0;
  const bool writes = creates || (flags & (O_ACCMODE | O_TRUNC)) != 0;
  const Use use = !writes                             ? Use::Read
                  : creates && (flags & O_EXCL) != 0  ? Use::Create
                  : creates && (flags & O_TRUNC) != 0 ? Use::Replace
                  : creates                           ? Use::Write
                                                      : Use::Change;
  const bool keeps = (flags & O_NOFOLLOW) != 0 || use == Use::Create;
  return through(use, keeps ? Keep : Follow, directory, path, call);
}

Use use_of(Path mode) {
  if (*mode == 'r') return std::strchr(mode, '+') != nullptr ? Use::Change : Use::Read;
  return std::strchr(mode, 'x') != nullptr ? Use::Create : *mode == 'w' ? Use::Replace : Use::Write;
}

Word status_of(int error) { return error == 0 ? 0 : fail(error); }

Word remove_through(int directory, Path path, std::optional<bool> is_directory) {
  const Direct direct;
  const Place place = locate(directory, path, Keep);
  if (!place.covered && !is_directory) return std::remove(place.path.c_str());
  return status_of(remove_entry(place, is_directory.value_or(place.directory)));
}

Word move_through(int from_directory, Path from, int to_directory, Path to, unsigned flags = 0) {
  if (flags != 0) return fail(EINVAL);  // as on a file system that lacks them
  const Direct direct;
  return status_of(move_entry(locate(from_directory, from, Keep), locate(to_directory, to, Keep)));
}

// The link is to a copy, since a write through it would reach the real file.
Word link_through(int from_directory, Path from, int to_directory, Path to, int flags) {
  if (from == nullptr || to == nullptr) return fail(EFAULT);
  std::string source;
  const auto remember = [&](Path mapped) { return source = mapped, 0; };
  const Links links = (flags & AT_SYMLINK_FOLLOW) != 0 ? FollowDescriptors : Keep;
  if (through(Use::Change, links, from_directory, from, remember) != 0) return -1;
  return through(Use::Create, Keep, to_directory, to, [&](Path mapped) {
    return linkat(from_directory, source.c_str(), to_directory, mapped, flags);
  });
}

// libc fills in the template's last characters, in the path that it was given.
template <typename Call>
Word template_through(char* pattern, const Call& call, Word failure = -1) {
  if (pattern == nullptr) return fail(EFAULT, failure);
  return through(
      Use::Write, Keep, AT_FDCWD, pattern,
      [&](Path mapped) {
        std::string filled = mapped;
        const Word result = call(filled.data());
        const std::string_view name = std::string_view(filled).substr(filled.rfind('/') + 1);
        name.copy(pattern + std::strlen(pattern) - name.size(), name.size());
        return result;
      },
      failure);
}

// Rewrites a path that libc returned. It only gets shorter.
Word seen(Word result) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (char* path = reinterpret_cast<char*>(result); path != nullptr && !Direct::is_active()) {
    const std::string shorter = as_seen(path);
    std::memcpy(path, shorter.c_str(), shorter.size() + 1);
  }
  return result;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FIRST(name, use, links)                              \
  REPLACE(name, (Path path, Word a, Word b, Word c, Word d), \
          through(Use::use, links, AT_FDCWD, path, WITH((p, a, b, c, d))))
#define SECOND(name, use, links, directory)                  \
  REPLACE(name, (Word x, Path path, Word a, Word b, Word c), \
          through(Use::use, links, static_cast<int>(directory), path, WITH((x, p, a, b, c))))
#define OPEN(name)                                 \
  REPLACE(name, (Path path, int flags, Word mode), \
          open_through(AT_FDCWD, path, flags, WITH((p, flags, mode))))
#define OPEN_AT(name)                                      \
  REPLACE(name, (int at, Path path, int flags, Word mode), \
          open_through(at, path, flags, WITH((at, p, flags, mode))))
#define FOPEN(name)                             \
  REPLACE(name, (Path path, Path mode, Word a), \
          through(use_of(mode), Follow, AT_FDCWD, path, WITH((p, mode, a)), kNull))
#define FXSTATAT(name)                                             \
  REPLACE(name, (Word v, int at, Path path, Word out, Word flags), \
          through(Use::Read, links_of(flags), at, path, WITH((v, at, p, out, flags))))
#define TEMPLATE(name)                           \
  REPLACE(name, (char* pattern, Word a, Word b), \
          Direct::is_active() ? next(pattern, a, b) : template_through(pattern, WITH((p, a, b))))
#define UNLESS_DIRECT(arguments, body) Direct::is_active() ? next arguments : body
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
OPEN(open) OPEN(open64) OPEN(__open_2) OPEN(__open64_2)
OPEN_AT(openat) OPEN_AT(openat64) OPEN_AT(__openat_2) OPEN_AT(__openat64_2)
FOPEN(fopen) FOPEN(fopen64) FOPEN(freopen) FOPEN(freopen64)
FIRST(creat, Replace, Follow) FIRST(creat64, Replace, Follow)
TEMPLATE(mkstemp) TEMPLATE(mkstemp64) TEMPLATE(mkostemp) TEMPLATE(mkostemp64)
TEMPLATE(mkstemps) TEMPLATE(mkstemps64) TEMPLATE(mkostemps) TEMPLATE(mkostemps64)

FIRST(stat, Read, Follow) FIRST(stat64, Read, Follow) FIRST(lstat, Read, Keep) FIRST(lstat64, Read, Keep)
SECOND(fstatat, Read, links_of(b), x) SECOND(fstatat64, Read, links_of(b), x) SECOND(statx, Read, links_of(a), x)
// What programs built for glibc before 2.33 call, as most wheels are.
SECOND(__xstat, Read, Follow, AT_FDCWD) SECOND(__xstat64, Read, Follow, AT_FDCWD)
SECOND(__lxstat, Read, Keep, AT_FDCWD) SECOND(__lxstat64, Read, Keep, AT_FDCWD)
FXSTATAT(__fxstatat) FXSTATAT(__fxstatat64)
FIRST(access, Read, Follow) FIRST(euidaccess, Read, Follow) FIRST(eaccess, Read, Follow)
SECOND(faccessat, Read, links_of(b), x)
FIRST(readlink, Read, Keep) SECOND(readlinkat, Read, Keep, x)
FIRST(statvfs, Read, Follow) FIRST(statvfs64, Read, Follow) FIRST(statfs, Read, Follow) FIRST(statfs64, Read, Follow)
FIRST(getxattr, Read, Follow) FIRST(lgetxattr, Read, Keep) FIRST(listxattr, Read, Follow) FIRST(llistxattr, Read, Keep)
FIRST(chdir, Read, Follow)

FIRST(truncate, Change, Follow) FIRST(truncate64, Change, Follow)

FIRST(mkdir, Create, Keep) SECOND(mkdirat, Create, Keep, x)
FIRST(mkfifo, Create, Keep) SECOND(mkfifoat, Create, Keep, x)
FIRST(mknod, Create, Keep) SECOND(mknodat, Create, Keep, x)
SECOND(symlink, Create, Keep, AT_FDCWD)
REPLACE(symlinkat, (Path target, int at, Path path), through(Use::Create, Keep, at, path, WITH((target, at, p))))
REPLACE(link, (Path from, Path to), UNLESS_DIRECT((from, to), link_through(AT_FDCWD, from, AT_FDCWD, to, 0)))
REPLACE(linkat, (int a, Path from, int b, Path to, int flags),
        UNLESS_DIRECT((a, from, b, to, flags), link_through(a, from, b, to, flags)))
REPLACE(mkdtemp, (char* pattern),
        UNLESS_DIRECT((pattern), (template_through(pattern, WITH((p)), kNull) == kNull ? kNull : reinterpret_cast<Word>(pattern))))

REPLACE(unlink, (Path path), UNLESS_DIRECT((path), remove_through(AT_FDCWD, path, false)))
REPLACE(rmdir, (Path path), UNLESS_DIRECT((path), remove_through(AT_FDCWD, path, true)))
REPLACE(remove, (Path path), UNLESS_DIRECT((path), remove_through(AT_FDCWD, path, std::nullopt)))
REPLACE(unlinkat, (int at, Path path, int flags),
        UNLESS_DIRECT((at, path, flags), remove_through(at, path, (flags & AT_REMOVEDIR) != 0)))
REPLACE(rename, (Path from, Path to), UNLESS_DIRECT((from, to), move_through(AT_FDCWD, from, AT_FDCWD, to)))
REPLACE(renameat, (int a, Path from, int b, Path to), UNLESS_DIRECT((a, from, b, to), move_through(a, from, b, to)))
REPLACE(renameat2, (int a, Path from, int b, Path to, unsigned flags),
        UNLESS_DIRECT((a, from, b, to, flags), move_through(a, from, b, to, flags)))

REPLACE(getcwd, (char* out, Word size), seen(next(out, size)))
REPLACE(realpath, (Path path, char* out), seen(through(Use::Read, Follow, AT_FDCWD, path, WITH((p, out)), kNull)))

// A checkpoint is mapped for private writing, which the kernel refuses if it is larger than RAM.
REPLACE(mmap, (Word at, Word size, int access, int flags, int file, Word offset),
        next(at, size, access, file >= 0 ? flags | MAP_NORESERVE : flags, file, offset))
REPLACE(mmap64, (Word at, Word size, int access, int flags, int file, Word offset),
        next(at, size, access, file >= 0 ? flags | MAP_NORESERVE : flags, file, offset))
    // clang-format on
