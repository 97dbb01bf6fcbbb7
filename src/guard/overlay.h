#pragma once

// A copy-on-write view of the file system, kept in the folder that DRYFIT_SCRATCH names:
//
//   written/PATH   what the script made or changed at PATH
//   removed/PATH   a file here hides the real PATH, and everything below it
//
// The real files are only ever read. /dev, /proc, /sys and the scratch folder itself are not
// covered, but a link that leads out of them is followed into the view.

#include <dirent.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit::guard {

// While one lives, this thread's calls go straight to libc.
class Direct {
 public:
  Direct() : outer_(active_) { active_ = true; }
  Direct(const Direct&) = delete;
  Direct& operator=(const Direct&) = delete;
  ~Direct() { active_ = outer_; }

  static bool is_active() { return active_; }

 private:
  static inline thread_local bool active_ = false;
  bool outer_;
};

// The rest must be called under a Direct. What returns an int returns 0 or an errno.

// A path with its links resolved, and what is there in the view.
struct Place {
  std::string path;  // as the script sees it
  int error = 0;     // no such place can exist
  bool covered = true;
  bool real = false;     // a real entry is there, and not hidden
  bool written = false;  // an entry of the script's is there, and takes precedence
  bool hidden = false;
  bool directory = false;

  bool exists() const { return real || written; }
};

// What to do with a link in the last component.
enum class Links : std::uint8_t {
  Keep,
  Follow,             // but leave /proc's to the kernel, so that /dev/stdout stays what it is
  FollowDescriptors,  // those too, where they lead to a file that still has its name
};

Place locate(int directory, const char* path, Links links);

// The path to read. Where the place is empty or hidden, nothing is there.
std::string for_reading(const Place& place);

enum class Content : std::uint8_t { Kept, Discarded };

// Readies the written path, with a copy of what is really there, and returns it.
std::string for_writing(const Place& place, Content content = Content::Kept);

int remove_entry(const Place& place, bool directory);
int move_entry(const Place& from, const Place& to);

// A folder's entries in the view; nothing where they are simply the real ones.
std::optional<std::vector<dirent64>> merged_listing(const Place& place);

// Whether nobody but the dry run has a use for what is at this real path.
bool is_scratch(std::string_view path);

// Strips the folder of written files from a path that lies in it.
std::string as_seen(std::string path);

}  // namespace dryfit::guard
