// Reading a folder that the script has changed gives the overlay's entries in place of its own.

#include <fcntl.h>

#include <atomic>
#include <map>
#include <mutex>

#include "interpose.h"
#include "overlay.h"

using namespace dryfit::guard;

namespace {

static_assert(sizeof(dirent) == sizeof(dirent64));

struct Listing {
  std::vector<dirent64> entries;
  std::size_t next = 0;
};

std::mutex lock;
std::atomic<int> open_listings = 0;  // spares other folders, and forked children, the lock

std::map<Word, Listing>& listings() {
  static auto* const kListings = new std::map<Word, Listing>;
  return *kListings;
}

template <typename Open>
Word start(int directory, const char* path, const Open& open) {
  const Direct direct;
  const Place place = locate(directory, path, Links::Follow);
  if (place.error != 0) return fail(place.error, 0);
  auto merged = merged_listing(place);
  const Word stream = open(for_reading(place).c_str());
  if (stream != 0 && merged) {
    const std::lock_guard guard(lock);
    listings()[stream] = {std::move(*merged)};
    ++open_listings;
  }
  return stream;
}

std::optional<Word> next_entry(Word stream) {
  if (open_listings == 0) return std::nullopt;
  const std::lock_guard guard(lock);
  const auto found = listings().find(stream);
  if (found == listings().end()) return std::nullopt;
  auto& [entries, next] = found->second;
  return next < entries.size() ? reinterpret_cast<Word>(&entries[next++]) : 0;
}

template <typename Read>
Word read_entry(Word stream, const Read& read) {
  const std::optional<Word> entry = next_entry(stream);
  return entry ? *entry : read(stream);
}

Word forget(Word stream) {
  if (open_listings == 0) return stream;
  const std::lock_guard guard(lock);
  open_listings -= static_cast<int>(listings().erase(stream));
  return stream;
}

}  // namespace

REPLACE(opendir, (const char* path), Direct::is_active() ? next(path) : start(AT_FDCWD, path, next))
REPLACE(fdopendir, (int file),
        Direct::is_active() ? next(file)
                            : start(file, ".", [&](const char*) { return next(file); }))
REPLACE(readdir, (Word stream), read_entry(stream, next))
REPLACE(readdir64, (Word stream), read_entry(stream, next))
REPLACE(closedir, (Word stream), next(forget(stream)))
