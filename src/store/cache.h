#pragma once

// Programs that were recorded on this machine:
//
//   ROOT/programs/DRYFIT-formatN/transformers-RELEASE/TYPE[@CODE]/CONFIG-SEAL.txt
//
// CODE, CONFIG and SEAL are digests: of the model's own code, of the config that was recorded, and
// of the file's text together with its place. So a file that is damaged, or that was moved here, is
// passed over. A file appears whole or not at all.

#include "store/store.h"

namespace dryfit::store {

// Nothing if it cannot be read, or is larger than any program.
std::optional<std::string> read_program_file(const std::filesystem::path& file);

// The part of the cache for one request.
class Cache {
 public:
  explicit Cache(const Request& request);

  // The pinned release first, and then from the newest.
  std::vector<Version> releases() const;
  // That of the request's config first, and then the latest few.
  std::vector<std::filesystem::path> files(Version release) const;
  // These give null where there is no sound program.
  ProgramPtr load(const std::filesystem::path& file, Version release) const;
  ProgramPtr of_this_config(Version release) const;

  // The file; empty if it cannot be written.
  std::filesystem::path save(Version release, const std::string& text) const;

  void note_failure(Version release) const;
  bool has_failed(Version release) const;

 private:
  std::filesystem::path folder(Version release) const;
  std::string seal(Version release, const std::string& text) const;
  bool is_of_this_config(const std::filesystem::path& file) const;

  std::filesystem::path root_;  // empty where there is no home
  std::string type_;            // with the digest of the code
  std::string config_;          // a digest
};

}  // namespace dryfit::store
