#pragma once

// How a call that takes a path is sent through the overlay.

#include <fcntl.h>

#include "interpose.h"
#include "overlay.h"

namespace dryfit::guard {

using Path = const char*;

enum class Use : std::uint8_t {
  Read,
  Change,   // what exists
  Write,    // making it if need be
  Replace,  // the same, with its content dropped
  Create,   // what must not exist
};

// Runs `call` on the path that stands for `path`.
template <typename Call>
Word through(Use use, Links links, int directory, Path path, const Call& call, Word failure = -1) {
  if (Direct::is_active() || path == nullptr || *path == '\0') return call(path);
  const Direct direct;
  const int outer_errno = errno;
  const Place place = locate(directory, path, links);
  if (place.error != 0) return fail(place.error, failure);
  if (place.path.starts_with("/dev/nvidia")) return fail(EACCES, failure);
  if (place.covered && use == Use::Change && !place.exists()) return fail(ENOENT, failure);
  if (place.covered && use == Use::Create && place.exists()) return fail(EEXIST, failure);
  const std::string mapped =
      use == Use::Read
          ? for_reading(place)
          : for_writing(place, use == Use::Replace ? Content::Discarded : Content::Kept);
  errno = outer_errno;
  return call(mapped.c_str());
}

inline Links links_of(Word flags) {
  return (flags & AT_SYMLINK_NOFOLLOW) != 0 ? Links::Keep : Links::Follow;
}

}  // namespace dryfit::guard

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WITH(arguments) [&](Path p) { return next arguments; }
