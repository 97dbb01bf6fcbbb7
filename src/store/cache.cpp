#include "store/cache.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "core/system.h"
#include "core/text.h"
#include "job/releases.h"
#include "store/recorder.h"

namespace dryfit::store {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLargestProgram = 16 * kMiB;
constexpr std::size_t kMostFilesTried = 32;
constexpr std::string_view kReleasePrefix = "transformers-";

// FNV-1a. It tells accidents apart; a program is data, so forging one runs nothing.
std::string digest(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

fs::path cache_root() {
  const auto inside = [](const char* variable, const char* folder) {
    const fs::path path = environment_variable(variable);
    return path.is_absolute() ? path / folder : fs::path();
  };
  fs::path root = environment_variable("DRYFIT_CACHE");
  if (root.empty()) root = inside("XDG_CACHE_HOME", "dryfit");
  if (root.empty()) root = inside("HOME", ".cache/dryfit");
  if (root.empty()) return {};
  return root / "programs" / fmt::format("{}-format{}", DRYFIT_VERSION, program::kFormat);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code failed;
  for (fs::directory_iterator at(folder, failed), end; !failed && at != end; at.increment(failed))
    entries.push_back(at->path());
  return entries;
}

bool write_whole(const fs::path& file, std::string_view text) {
  std::error_code failed;
  fs::create_directories(file.parent_path(), failed);
  const fs::path draft = file.parent_path() / fmt::format(".{:x}.draft", std::random_device()());
  const bool written = !(std::ofstream(draft, std::ios::binary) << text << std::flush).fail();
  if (written) fs::rename(draft, file, failed);
  if (written && !failed) return true;
  fs::remove(draft, failed);
  return false;
}

}  // namespace

std::optional<std::string> read_program_file(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return std::nullopt;
  std::optional<std::string> text = read_start(file, kLargestProgram);
  return text && std::ssize(*text) <= kLargestProgram ? text : std::nullopt;
}

Cache::Cache(const Request& request)
    : root_(cache_root()), type_(request.model_type), config_(digest(request.config.dump())) {
  std::string code;
  for (const auto& [module, text] : request.code) code += module + digest(text);
  if (!code.empty()) type_ += '@' + digest(code);
}

fs::path Cache::folder(Version release) const {
  return root_.empty() ? root_
                       : root_ / fmt::format("{}{}", kReleasePrefix, release.text()) / type_;
}

std::string Cache::seal(Version release, const std::string& text) const {
  return digest(fmt::format("{} {} {}", release.text(), type_, digest(text)));
}

bool Cache::is_of_this_config(const fs::path& file) const {
  return file.filename().string().starts_with(config_);
}

std::vector<Version> Cache::releases() const {
  std::vector<Version> found;
  for (const fs::path& entry : entries_of(root_)) {
    const std::string name = entry.filename().string();
    if (!name.starts_with(kReleasePrefix)) continue;
    if (const auto release = parse_release(name.substr(kReleasePrefix.size())))
      found.push_back(*release);
  }
  std::ranges::sort(found, std::greater(), [](Version release) {
    return std::pair(release == kPinnedTransformers, release);
  });
  return found;
}

std::vector<fs::path> Cache::files(Version release) const {
  std::vector<std::tuple<bool, fs::file_time_type, fs::path>> ranked;
  for (const fs::path& file : entries_of(folder(release))) {
    std::error_code ignored;
    if (file.extension() == ".txt")
      ranked.emplace_back(is_of_this_config(file), fs::last_write_time(file, ignored), file);
  }
  std::sort(ranked.begin(), ranked.end(), std::greater());
  ranked.resize(std::min(ranked.size(), kMostFilesTried));
  std::vector<fs::path> found;
  found.reserve(ranked.size());
  for (const auto& file : ranked) found.push_back(std::get<fs::path>(file));
  return found;
}

ProgramPtr Cache::load(const fs::path& file, Version release) const try {
  std::optional<std::string> text = read_program_file(file);
  if (!text || !file.stem().string().ends_with('-' + seal(release, *text))) return nullptr;
  return program::parse_program(std::move(*text), printable(file.string()));
} catch (const Error&) {
  return nullptr;
}

ProgramPtr Cache::of_this_config(Version release) const {
  for (const fs::path& file : files(release)) {
    if (!is_of_this_config(file)) break;
    if (ProgramPtr found = load(file, release)) return found;
  }
  return nullptr;
}

fs::path Cache::save(Version release, const std::string& text) const {
  if (root_.empty()) return {};
  fs::path file = folder(release) / fmt::format("{}-{}.txt", config_, seal(release, text));
  if (!write_whole(file, text)) return {};
  for (const fs::path& older : entries_of(folder(release))) {
    std::error_code ignored;
    if (older != file && is_of_this_config(older)) fs::remove(older, ignored);
  }
  return file;
}

void Cache::note_failure(Version release) const {
  if (!root_.empty()) write_whole(folder(release) / (config_ + ".failed"), "");
}

bool Cache::has_failed(Version release) const {
  std::error_code ignored;
  return !root_.empty() && fs::exists(folder(release) / (config_ + ".failed"), ignored);
}

}  // namespace dryfit::store
