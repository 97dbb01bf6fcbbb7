#include "overlay.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>

namespace dryfit::guard {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

struct Folders {
  std::string scratch, written, removed;
};

// Never destroyed: other libraries use files from their own destructors.
const Folders& folders() {
  static const Folders* const kFolders = [] {
    const char* scratch = std::getenv("DRYFIT_SCRATCH");
    if (scratch == nullptr) {
      std::fputs("dryfit: the guard was preloaded without DRYFIT_SCRATCH\n", stderr);
      std::abort();
    }
    const std::string root = scratch;
    return new Folders{root, root + "/written", root + "/removed"};
  }();
  return *kFolders;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

bool is_covered(std::string_view path) {
  const bool device = path.starts_with("/dev/") && !is_within(path, "/dev/shm");
  return !device && !is_within(path, "/proc") && !is_within(path, "/sys") && !is_scratch(path);
}

// 0 where nothing is there.
mode_t type_of(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

std::string link_target(const std::string& path) {
  std::error_code ignored;
  return fs::read_symlink(path, ignored);
}

std::string start_of(int directory) {
  std::error_code ignored;
  return directory == AT_FDCWD ? fs::current_path(ignored).string()
                               : link_target("/proc/self/fd/" + std::to_string(directory));
}

bool follows(Links links, const std::string& link) {
  if (links == Links::Keep || !is_within(link, "/proc")) return links != Links::Keep;
  // A descriptor's link may read "pipe:[7]" or "/a (deleted)".
  std::error_code ignored;
  return links == Links::FollowDescriptors && fs::equivalent(link, link_target(link), ignored);
}

// Walks down from the root, and stops asking about a layer once that has nothing above.
class Walk {
 public:
  Place place = {.real = true, .written = true, .directory = true};
  mode_t type = S_IFDIR;

  void descend(std::string_view name) {
    (place.path += '/') += name;
    const mode_t written = place.written ? type_of(folders().written + place.path) : 0;
    marks_ = marks_ == S_IFDIR ? type_of(folders().removed + place.path) : marks_;
    place.hidden = marks_ == S_IFREG;
    const mode_t real = place.real && !place.hidden ? type_of(place.path) : 0;
    type = written != 0 ? written : real;
    place.written = written != 0;
    place.real = real != 0;
    place.directory = type == S_IFDIR;
    place.covered = is_covered(place.path);
  }

 private:
  mode_t marks_ = S_IFDIR;
};

void hide(const Place& place) {
  if (!place.real) return;
  const fs::path mark = folders().removed + place.path;
  std::error_code ignored;
  fs::remove_all(mark, ignored);
  fs::create_directories(mark.parent_path(), ignored);
  close(open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

bool is_dots(const dirent64& entry) {
  return std::strcmp(entry.d_name, ".") == 0 || std::strcmp(entry.d_name, "..") == 0;
}

std::vector<dirent64> list(const std::string& folder) {
  std::vector<dirent64> entries;
  DIR* stream = opendir(folder.c_str());
  if (stream == nullptr) return entries;
  while (const dirent64* entry = readdir64(stream)) {
    std::memcpy(&entries.emplace_back(), entry,
                std::min<std::size_t>(entry->d_reclen, sizeof *entry));
  }
  closedir(stream);
  return entries;
}

std::vector<Place> children(const Place& place) {
  std::vector<Place> found;
  for (const dirent64& entry : merged_listing(place).value_or(list(place.path))) {
    if (is_dots(entry)) continue;
    found.push_back(locate(AT_FDCWD, (place.path + '/' + entry.d_name).c_str(), Links::Keep));
  }
  return found;
}

void copy_up_tree(const Place& place) {
  for_writing(place);
  if (!place.directory || !place.real) return;
  for (const Place& child : children(place)) copy_up_tree(child);
}

}  // namespace

bool is_scratch(std::string_view path) { return is_within(path, folders().scratch); }

std::string as_seen(std::string path) {
  if (is_within(path, folders().written)) path.erase(0, folders().written.size());
  return path.empty() ? "/" : path;
}

Place locate(int directory, const char* path, Links links) {
  if (*path == '\0') return {.error = ENOENT};
  std::string rest = as_seen(*path == '/' ? path : start_of(directory) + '/' + path);
  Walk walk;
  for (int links_followed = 0, at = 0; (at = static_cast<int>(rest.find_first_not_of('/'))) >= 0;) {
    const std::size_t end = std::min(rest.find('/', at), rest.size());
    const std::string name = rest.substr(at, end - at);
    rest.erase(0, end);
    if (!walk.place.directory) return {.error = walk.place.exists() ? ENOTDIR : ENOENT};
    if (name == ".") continue;

    const std::string parent = walk.place.path;
    if (name == "..") {
      rest.insert(0, parent.substr(0, parent.rfind('/')));
      walk = {};
      continue;
    }
    walk.descend(name);
    if (walk.type != S_IFLNK || (rest.empty() && !follows(links, walk.place.path))) continue;
    if (++links_followed > kMostLinks) return {.error = ELOOP};
    const std::string target = as_seen(link_target(for_reading(walk.place)));
    rest.insert(0, target.starts_with('/') ? target : (parent + '/').append(target));
    walk = {};
  }
  if (walk.place.path.empty()) walk.place.path = "/";
  return walk.place;
}

std::string for_reading(const Place& place) {
  const bool replaced = place.written && !(place.directory && place.real);
  return place.covered && (replaced || place.hidden) ? folders().written + place.path : place.path;
}

std::string for_writing(const Place& place, Content content) {
  if (!place.covered) return place.path;
  const fs::path written = folders().written + place.path;
  if (place.written) return written;
  std::error_code ignored;
  fs::create_directories(written.parent_path(), ignored);
  if (!place.real) return written;
  if (place.directory) {
    fs::create_directory(written, ignored);
  } else if (content == Content::Kept) {
    fs::copy(place.path, written, fs::copy_options::copy_symlinks, ignored);
  } else {
    close(open(written.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  }
  return written;
}

int remove_entry(const Place& place, bool directory) {
  if (place.error != 0) return place.error;
  if (!place.covered)
    return unlinkat(AT_FDCWD, place.path.c_str(), directory ? AT_REMOVEDIR : 0) == 0 ? 0 : errno;
  if (!place.exists()) return ENOENT;
  if (directory != place.directory) return directory ? ENOTDIR : EISDIR;
  if (directory && !children(place).empty()) return ENOTEMPTY;
  hide(place);
  if (place.written) std::remove((folders().written + place.path).c_str());
  return 0;
}

int move_entry(const Place& from, const Place& to) {
  if (from.error != 0 || to.error != 0) return from.error != 0 ? from.error : to.error;
  if (from.covered && !from.exists()) return ENOENT;
  if (from.path == to.path) return 0;
  if (to.covered && to.exists()) {
    if (to.directory && !children(to).empty()) return ENOTEMPTY;
    if (from.covered && from.directory != to.directory) return to.directory ? EISDIR : ENOTDIR;
  }
  if (from.covered) copy_up_tree(from);
  const std::string source = from.covered ? folders().written + from.path : from.path;
  const std::string target = for_writing(to, Content::Discarded);
  if (std::rename(source.c_str(), target.c_str()) != 0) {
    // The first release of Landlock lets nothing move to another folder.
    if (errno != EXDEV) return errno;
    std::error_code error;
    using enum fs::copy_options;
    fs::copy(source, target, recursive | copy_symlinks | overwrite_existing, error);
    if (error) return error.value();
    fs::remove_all(source, error);
  }
  if (from.covered) hide(from);
  if (to.covered) hide(to);
  return 0;
}

std::optional<std::vector<dirent64>> merged_listing(const Place& place) {
  if (!place.covered || !place.directory) return std::nullopt;
  const std::string marks = folders().removed + place.path + '/';
  if (!place.written && type_of(marks) == 0) return std::nullopt;

  std::vector<dirent64> entries = list(folders().written + place.path);
  if (!place.real) return entries;
  std::set<std::string> taken;
  for (const dirent64& entry : entries) taken.insert(entry.d_name);
  for (const dirent64& mark : list(marks)) {
    if (type_of(marks + mark.d_name) == S_IFREG) taken.insert(mark.d_name);
  }
  for (const dirent64& entry : list(place.path)) {
    if (!taken.contains(entry.d_name)) entries.push_back(entry);
  }
  return entries;
}

}  // namespace dryfit::guard
