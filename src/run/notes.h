#pragma once

// Lines of "KIND SUBJECT" that the preloaded library and the Python half leave as they go. Unlike
// the record, they survive a crash.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace dryfit {

class Notes {
 public:
  explicit Notes(const std::filesystem::path& file);

  // Throws Error for anything that makes the run's figures worthless.
  void refuse_unsupported(int gpus) const;

  int ranks() const;
  std::vector<std::string> warnings() const;
  // For a script that failed or stalled: where it last read made-up values. Empty if it read none.
  std::string suspicion() const;

  bool has(const std::string& kind) const { return subjects_.contains(kind); }
  std::set<std::string> subjects(const std::string& kind) const;
  std::string listed(const std::string& kind) const;

 private:
  std::map<std::string, std::set<std::string>> subjects_;
  std::vector<std::string> guesses_;  // as FILE:LINE, the latest first
};

}  // namespace dryfit
