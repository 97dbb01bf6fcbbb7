#include "store/recorder.h"

#include <algorithm>
#include <cstdio>
#include <random>

#include "core/system.h"
#include "core/text.h"
#include "store/cache.h"
#include "store/child.h"
#include "store/packages.h"

namespace dryfit::store {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kLookLimit{20};
constexpr std::int64_t kUsualRecordingSeconds = 300;
constexpr std::int64_t kMostRecordingSeconds = std::int64_t{24} * 60 * 60;
constexpr std::string_view kInstall = "`pip install transformers torch` (a CPU build will do)";

// Takes the folder of packages, the one to work in and a module. `-c` puts the working directory on
// the path as "", which goes before anything is imported.
constexpr const char* kRunModule =
    "import sys; _, packages, folder, module, *sys.argv[1:] = sys.argv; "
    "sys.path[:] = [packages, *filter(None, sys.path)]; "
    "import os, runpy; os.chdir(folder); runpy.run_module(module, {}, '__main__', True)";

struct HostPython {
  fs::path python;
  fs::path packages;
};

HostPython& host_python() {
  static HostPython host;
  return host;
}

fs::path packages_folder() {
  if (!host_python().packages.empty()) return host_python().packages;
  if (const std::optional<fs::path> folder = installed_packages()) return *folder;
  throw NotRecorded("this installation of dryfit lacks the recorder. Install it again.");
}

// The entries of a variable, less those that lead to where a model's files or a project's may be.
std::vector<std::string> safe_folders(const char* variable, const Request& request) {
  std::vector<std::string> folders = split(environment_variable(variable), ":");
  std::erase_if(folders, [&](const fs::path& folder) {
    std::error_code ignored;
    return !folder.is_absolute() || fs::equivalent(folder, ".", ignored) ||
           fs::equivalent(folder, request.folder, ignored);
  });
  return folders;
}

std::vector<fs::path> pythons(const Request& request) {
  const std::string named = environment_variable("DRYFIT_PYTHON");
  if (to_lower(named) == "none") throw NotRecorded("DRYFIT_PYTHON=none forbids recording.");
  std::error_code ignored;
  if (!named.empty()) {
    if (fs::is_regular_file(named, ignored)) return {fs::absolute(named)};
    throw NotRecorded("DRYFIT_PYTHON is {}, which is no file. Give a Python's path, or unset it.",
                      printable(named));
  }
  std::vector<fs::path> folders;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const fs::path prefix = environment_variable(variable); prefix.is_absolute())
      folders.push_back(prefix / "bin");
  }
  // A wheel puts the program into its environment.
  for (const fs::path& own : own_folders()) {
    if (fs::exists(own / "../pyvenv.cfg", ignored) || fs::exists(own / "../conda-meta", ignored))
      folders.push_back(own);
  }
  for (const std::string& folder : safe_folders("PATH", request)) folders.emplace_back(folder);

  std::vector<fs::path> found;
  if (!host_python().python.empty()) found.push_back(host_python().python);
  for (const fs::path& folder : folders) {
    const fs::path python =
        folder / (fs::exists(folder / "python3", ignored) ? "python3" : "python");
    const bool seen = std::ranges::any_of(found, [&](const fs::path& other) {
      return fs::equivalent(other.parent_path(), folder, ignored);
    });
    if (!seen && fs::is_regular_file(python, ignored)) found.push_back(python);
  }
  return found;
}

// An empty folder of this user's alone, removed with this object.
class WorkFolder {
 public:
  WorkFolder() {
    std::error_code failed;
    const fs::path temporary = fs::temp_directory_path(failed);
    if (!failed) {
      path_ = fs::absolute(temporary) / fmt::format("dryfit-record-{:x}", std::random_device()());
    }
    if (failed || !fs::create_directory(path_, failed))
      throw NotRecorded("no temporary folder can be made. Set TMPDIR to one that can be written.");
    fs::permissions(path_, fs::perms::owner_all, failed);
  }
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

Child module_in(const fs::path& python, const char* module, const WorkFolder& folder,
                const Request& request, std::chrono::seconds limit) {
  std::string path;
  for (const std::string& entry : safe_folders("PYTHONPATH", request))
    path += (path.empty() ? "" : ":") + entry;
  return {{python, "-c", kRunModule, packages_folder(), folder.path(), module},
          {{"PYTHONPATH", path.empty() ? std::nullopt : std::optional(path)},
           {"PYTHONUNBUFFERED", "1"},
           {"PYTHONINSPECT", std::nullopt},
           {"DRYFIT_RUN", std::nullopt},
           {"CUDA_VISIBLE_DEVICES", ""},
           // A config may name kernels or a backbone on the Hub.
           {"HF_HUB_OFFLINE", "1"},
           {"USE_HUB_KERNELS", "NO"},
           {"HF_TOKEN", std::nullopt},
           {"HUGGING_FACE_HUB_TOKEN", std::nullopt},
           {"HF_MODULES_CACHE", folder.path() / "modules"}},
          limit};
}

std::chrono::seconds recording_limit() {
  const auto asked = parse_integer(environment_variable("DRYFIT_RECORD_TIMEOUT")).value_or(0);
  return std::chrono::seconds(asked > 0 ? std::min(asked, kMostRecordingSeconds)
                                        : kUsualRecordingSeconds);
}

// As Python's json writes it, with NaN and the infinities bare.
std::string as_python_json(const nlohmann::json& config) {
  std::string text = config.dump(1, ' ', /*ensure_ascii=*/true);
  for (const std::string_view constant : {"NaN", "Infinity", "-Infinity"}) {
    const std::string quoted = fmt::format(" \"{}\"", constant);
    for (std::size_t at = 0; (at = text.find(quoted, at)) != std::string::npos; ++at) {
      if (text[at + quoted.size()] != ':') text.replace(at + 1, quoted.size() - 1, constant);
    }
  }
  return text;
}

// printable() cuts a text short, and the recorder's lines are sentences.
std::string printable_line(std::string_view line) {
  std::string shown;
  for (const std::string& word : split(line, " \t\r")) shown += ' ' + printable(word);
  return std::string(trim(shown));
}

}  // namespace

std::optional<Version> parse_release(std::string_view text) {
  constexpr std::int64_t kHighestNumber = 9999;
  const std::vector<std::string> parts = split(text, ".");
  if (parts.size() < 2) return std::nullopt;
  const std::int64_t major = parse_integer(parts[0]).value_or(-1);
  const std::int64_t minor = parse_integer(parts[1]).value_or(-1);
  if (std::min(major, minor) < 0 || std::max(major, minor) > kHighestNumber) return std::nullopt;
  return Version{static_cast<int>(major), static_cast<int>(minor)};
}

void set_host_python(fs::path python, fs::path packages) {
  host_python() = {std::move(python), std::move(packages)};
}

Installation find_installation(const Request& request, std::optional<Version> release) {
  std::string lack;
  const std::vector<fs::path> candidates = pythons(request);
  const WorkFolder folder;
  for (const fs::path& python : candidates) {
    Child look = module_in(python, "dryfit.installed", folder, request, kLookLimit);
    look.command.push_back(request.model_type);
    std::string last;
    run_child(look, [&](std::string_view line) { last = line; });
    const std::vector<std::string> facts = split(last, " ");
    const auto has = [&](const char* fact) { return std::ranges::count(facts, fact) > 0; };
    const auto found = facts.empty() ? std::nullopt : parse_release(facts.front());
    if (!found || (release && found != release)) continue;
    const bool has_type = has("type") || !request.code.empty();
    if (has_type && has("torch") && found->major >= 5) return {python, *found};
    if (!lack.empty()) continue;
    const std::string where = printable(python.string());
    lack = found->major < 5 ? fmt::format(
                                  "recording it needs Transformers 5, and {} has {}. Set "
                                  "DRYFIT_PYTHON to a Python that has it, or upgrade.",
                                  where, found->text())
           : has_type ? fmt::format("{} has no PyTorch to record it with. Run {}.", where, kInstall)
                      : fmt::format(
                            "Transformers {}, which {} has, does not know it. For a "
                            "new type, run `pip install --upgrade transformers`.",
                            found->text(), where);
  }
  if (!lack.empty()) throw NotRecorded("{}", lack);
  throw NotRecorded(
      "no Python with Transformers{} is at hand to record it. Activate the environment that you "
      "train in, or run {}.",
      release ? ' ' + release->text() : "", kInstall);
}

std::string run_recorder(const Installation& installation, const Request& request) {
  const WorkFolder folder;
  // Only the code that was digested is there to run.
  const fs::path model = folder.path() / "model";
  fs::create_directory(model);
  save_file(model / "config.json", as_python_json(request.config), "TMPDIR");
  for (const auto& [module, text] : request.code)
    save_file(model / (module + ".py"), text, "TMPDIR");

  const fs::path out = folder.path() / "program.txt";
  Child child = module_in(installation.python, "dryfit.record", folder, request, recording_limit());
  child.command.insert(child.command.end(), {"--out", out, model / "config.json"});
  if (!request.code.empty()) child.command.emplace_back("--trust_remote_code");
  fmt::print(stderr, "Recording '{}'{} with Transformers {} ({}). This is done once.\n",
             request.model_type, request.code.empty() ? "" : " from the model's own code",
             installation.transformers.text(), printable(installation.python.string()));
  std::string last = "it ended without a word";
  const Exit exit = run_child(child, [&](std::string_view line) {
    if (trim(line).empty()) return;
    last = printable_line(line);
    std::fprintf(stderr, "  %s\n", last.c_str());
  });
  if (exit == Exit::TimedOut) {
    throw Error("it took more than {} s. DRYFIT_RECORD_TIMEOUT gives it longer.",
                child.limit.count());
  }
  std::optional<std::string> text = exit == Exit::Success ? read_program_file(out) : std::nullopt;
  if (text) return std::move(*text);
  throw Error("{}{} `dryfit run` needs no recording.", last, last.ends_with('.') ? "" : ".");
}

}  // namespace dryfit::store
